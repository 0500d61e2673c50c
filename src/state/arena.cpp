#include "state/arena.hpp"

#include "driver/reservation.hpp"
#include "state/allocations.hpp"
#include "support/bytes.hpp"

namespace unstick::state::arena {
namespace {

// Far from the heap and from where mmap puts things, so that nothing else will want it.
constexpr uint64_t preferred_start = 0x2000'0000'0000;
constexpr size_t gibibyte = size_t{1} << 30;

struct Arena {
  std::mutex mutex;
  Range range;
  FreeRanges free;
};

/// Room for all the devices' memory, however fragmented.
size_t wanted_size() {
  int devices = 0;
  DRIVER(cuDeviceGetCount).or_throw(&devices);
  size_t total = 0;
  for (CUdevice device = 0; device < devices; ++device) {
    size_t bytes = 0;
    DRIVER(cuDeviceTotalMem_v2).or_throw(&bytes, device);
    total += bytes;
  }
  return std::max(64 * gibibyte, round_up(8 * total, gibibyte));
}

Range reserve() {
  // A limit on address space may allow only less.
  for (size_t size = wanted_size();; size = round_up(size / 2, gibibyte)) {
    try {
      return driver::reservation::make({preferred_start, size});
    } catch (const driver::Failure& failure) {
      if (failure.code() != CUDA_ERROR_OUT_OF_MEMORY || size == gibibyte) throw;
    }
  }
}

}  // namespace

Range take(size_t size) {
  auto& arena = immortal<Arena>();
  const std::lock_guard lock(arena.mutex);
  if (arena.range.size == 0) {
    arena.range = reserve();
    arena.free.give(arena.range, arena.range);
    allocations::claim(arena.range);
  }
  const auto start = arena.free.take(size);
  if (!start) throw driver::Failure(CUDA_ERROR_OUT_OF_MEMORY, "no address space left");
  return {*start, size};
}

void give(Range range) {
  auto& arena = immortal<Arena>();
  const std::lock_guard lock(arena.mutex);
  arena.free.give(range, arena.range);
}

void vacate() {
  auto& arena = immortal<Arena>();
  const std::lock_guard lock(arena.mutex);
  if (arena.range.size != 0) driver::reservation::end_in(driver::current(), arena.range);
}

void occupy() {
  auto& arena = immortal<Arena>();
  const std::lock_guard lock(arena.mutex);
  if (arena.range.size != 0) driver::reservation::repeat_in(driver::current(), arena.range);
}

}  // namespace unstick::state::arena
