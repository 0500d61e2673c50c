#include "state/heap.hpp"

#include "driver/errors.hpp"
#include "support/bytes.hpp"

namespace unstick::state {

uint64_t Heap::allocate(size_t size) {
  constexpr size_t beyond_any_memory = size_t{1} << 56;
  if (size > beyond_any_memory) throw driver::Failure(CUDA_ERROR_OUT_OF_MEMORY, "no memory is that large");
  const std::lock_guard lock(mutex_);
  if (size > page_size_ / 2) return acquire(round_up(size, page_size_));

  size = round_up(size, alignment);
  if (const auto start = free_.take(size)) return *start;
  const Range page{acquire(page_size_), page_size_};
  shared_pages_.emplace(page.start, SharedPage{page});
  free_.give({page.start + size, page.size - size}, page);
  return page.start;
}

void Heap::free(Range allocation) {
  const std::lock_guard lock(mutex_);
  const SharedPage* shared = entry_at(shared_pages_, allocation.start);
  if (shared == nullptr) return release(allocation.start);

  const Range page = shared->range;
  if (free_.give({allocation.start, round_up(allocation.size, alignment)}, page).size < page.size) return;
  free_.remove(page);
  shared_pages_.erase(page.start);
  release(page.start);
}

}  // namespace unstick::state
