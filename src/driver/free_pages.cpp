#include "driver/free_pages.hpp"

#include <malloc.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cstdlib>

#include "driver/api.hpp"
#include "support/bytes.hpp"

namespace unstick::driver::free_pages {
namespace {

constexpr size_t arena_size = size_t{64} << 20;

/// It has no lock for a forked child to find taken. Arenas that share a place lie 4 TiB apart, and one of
/// them merely keeps its pages.
std::array<std::atomic<void*>, 65536> last_blocks;

}  // namespace

void free_block(void* block) {
  std::atomic<void*>& last = last_blocks[address_of(block) / arena_size % last_blocks.size()];
  for (void* kept = last; address_of(block) > address_of(kept);) {
    if (last.compare_exchange_weak(kept, block)) return std::free(kept);
  }
  std::free(block);
}

void give_back() {
  malloc_trim(0);
  const auto page = static_cast<size_t>(getpagesize());
  for (std::atomic<void*>& last : last_blocks) {
    if (last == nullptr) continue;
    void* block = last.exchange(nullptr);
    const uint64_t start = round_up(address_of(block), page);
    const uint64_t end = (address_of(block) + malloc_usable_size(block)) / page * page;
    if (start < end) madvise(as_pointer(start), end - start, MADV_DONTNEED);
    std::free(block);
  }
}

}  // namespace unstick::driver::free_pages
