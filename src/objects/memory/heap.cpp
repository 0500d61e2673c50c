#include "objects/memory/heap.hpp"

#include "driver/errors.hpp"
#include "support/bytes.hpp"

namespace unstick::objects {

uint64_t Heap::allocate(size_t size) {
  constexpr size_t beyond_any_memory = size_t{1} << 44;
  if (size > beyond_any_memory) throw driver::Failure(CUDA_ERROR_OUT_OF_MEMORY, "no memory is that large");
  size = round_up(size, sizes_.unit);
  const std::lock_guard lock(mutex_);
  const bool is_small = size <= sizes_.shared_slab / 2;
  if (is_small || has_been_crowded_) {
    if (const auto start = free_.take(size)) return *start;
  }
  const size_t least = is_small ? sizes_.shared_slab : round_up(size, sizes_.page);
  const Range slab = new_slab(least);
  const bool is_shared = is_small || slab.size > least;
  slabs_.emplace(slab.start, Slab{slab, is_shared});
  if (is_shared) free_.give({slab.start + size, slab.size - size}, slab);
  return slab.start;
}

Range Heap::new_slab(size_t least) {
  if (const auto idle = idle_.extract(least)) return wake(least, idle.mapped());
  constexpr size_t growth = 16;
  const bool grows = is_crowded();
  has_been_crowded_ |= grows;
  for (size_t wanted = grows ? reserved_ / growth : 0;; wanted /= 2) {
    const size_t size = std::max(least, round_up(wanted, sizes_.page));
    try {
      const uint64_t start = acquire(size);
      reserved_ += size;
      return {start, size};
    } catch (const driver::Failure& failure) {
      if (failure.code() != CUDA_ERROR_OUT_OF_MEMORY || size == least) throw;
    }
  }
}

Range Heap::wake(size_t size, Idle slab) {
  idle_bytes_ -= size;
  try {
    if (slab.is_hidden) show(slab.start);
  } catch (...) {
    reserved_ -= size;
    release(slab.start);
    throw;
  }
  return {slab.start, size};
}

void Heap::free(Range allocation) {
  const std::lock_guard lock(mutex_);
  const Slab slab = *entry_at(slabs_, allocation.start);
  if (slab.is_shared) {
    if (free_.give({allocation.start, round_up(allocation.size, sizes_.unit)}, slab.range).size <
        slab.range.size)
      return;
    free_.remove(slab.range);
  }
  slabs_.erase(slab.range.start);
  const bool hides = sizes_.hides_idle && (!slab.is_shared || slab.range.size > sizes_.shared_slab);
  if (hides) hide(slab.range.start);
  idle_.emplace(slab.range.size, Idle{slab.range.start, hides});
  idle_bytes_ += slab.range.size;
  while (idle_bytes_ > sizes_.kept_idle) release_largest_idle();
}

void Heap::release_largest_idle() {
  const auto node = idle_.extract(std::prev(idle_.end()));
  idle_bytes_ -= node.key();
  reserved_ -= node.key();
  release(node.mapped().start);
}

bool Heap::trim() {
  const std::lock_guard lock(mutex_);
  const bool has_idle = !idle_.empty();
  while (!idle_.empty()) release_largest_idle();
  return has_idle;
}

}  // namespace unstick::objects
