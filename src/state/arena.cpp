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
  driver::Reservation reservation;
  FreeRanges free;

  Range range() const { return reservation.range(); }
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

driver::Reservation reserve() {
  // A limit on address space may allow only less.
  for (size_t size = wanted_size();; size = round_up(size / 2, gibibyte)) {
    try {
      return driver::Reservation({preferred_start, size});
    } catch (const driver::Failure& failure) {
      if (failure.code() != CUDA_ERROR_OUT_OF_MEMORY || size == gibibyte) throw;
    }
  }
}

}  // namespace

Range take(size_t size) {
  auto& arena = immortal<Arena>();
  const std::lock_guard lock(arena.mutex);
  if (arena.range().size == 0) {
    arena.reservation = reserve();
    arena.free.give(arena.range(), arena.range());
    allocations::claim(arena.range());
  }
  const auto start = arena.free.take(size);
  if (!start) throw driver::Failure(CUDA_ERROR_OUT_OF_MEMORY, "no address space left");
  return {*start, size};
}

void give(Range range) {
  auto& arena = immortal<Arena>();
  const std::lock_guard lock(arena.mutex);
  arena.free.give(range, arena.range());
}

void hide_during(FunctionRef<void()> start_up) {
  auto& arena = immortal<Arena>();
  const std::lock_guard lock(arena.mutex);
  arena.reservation.hide_during(start_up);
}

void vacate() {
  auto& arena = immortal<Arena>();
  const std::lock_guard lock(arena.mutex);
  arena.reservation.vacate();
}

void occupy() {
  auto& arena = immortal<Arena>();
  const std::lock_guard lock(arena.mutex);
  if (arena.range().size == 0) return;
  if (!arena.free.take(arena.range().size)) return arena.reservation.occupy();
  // Nothing lives there, so any other place will do: this is the way out if the old one can't be had.
  allocations::disclaim(arena.range().start);
  arena.reservation = {};
}

}  // namespace unstick::state::arena
