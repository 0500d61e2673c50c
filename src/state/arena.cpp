#include "state/arena.hpp"

#include "state/allocations.hpp"
#include "support/bytes.hpp"
#include "support/mapping.hpp"

namespace unstick::state::arena {
namespace {

// Far from the heap and from where mmap puts things, so that nothing else will want it.
constexpr uint64_t preferred_start = 0x2000'0000'0000;
constexpr size_t gibibyte = size_t{1} << 30;

struct Arena {
  std::mutex mutex;
  Range range;
  FreeRanges free;
  const driver::Instance* reserved_in = nullptr;
  Mapping placeholder;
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

void create(Arena& arena) {
  CUdeviceptr start = 0;
  size_t size = wanted_size();
  // A limit on address space may allow only less.
  while (const CUresult result = DRIVER(cuMemAddressReserve)(&start, size, 0, preferred_start, 0)) {
    if (result != CUDA_ERROR_OUT_OF_MEMORY || size == gibibyte)
      throw driver::Failure(result, "no address space");
    size = round_up(size / 2, gibibyte);
  }
  arena.range = {start, size};
  arena.reserved_in = &driver::current();
  arena.free.give(arena.range, arena.range);
  allocations::claim(arena.range);
}

}  // namespace

Range take(size_t size) {
  auto& arena = immortal<Arena>();
  const std::lock_guard lock(arena.mutex);
  if (arena.range.size == 0) create(arena);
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
  if (arena.reserved_in == nullptr) return;
  if (DRIVER(cuMemAddressFree).in(*arena.reserved_in)(arena.range.start, arena.range.size) != CUDA_SUCCESS)
    return;
  arena.reserved_in = nullptr;
  arena.placeholder = Mapping::placeholder(arena.range);
}

void occupy() {
  auto& arena = immortal<Arena>();
  const std::lock_guard lock(arena.mutex);
  if (arena.range.size == 0) return;
  if (allocations::on_devices().buffers == 0 && arena.free.take(arena.range.size)) {
    // Nothing lives there, so any other place will do: this is the way out if the old one can't be had.
    allocations::disclaim(arena.range.start);
    arena.range = {};
    arena.reserved_in = nullptr;
    arena.placeholder = {};
    return;
  }
  CUdeviceptr start = 0;
  arena.placeholder = {};
  DRIVER(cuMemAddressReserve).or_throw(&start, arena.range.size, 0, arena.range.start, 0);
  if (start != arena.range.start) {
    DRIVER(cuMemAddressFree)(start, arena.range.size);
    throw driver::Failure(CUDA_ERROR_OUT_OF_MEMORY,
                          "the addresses of the program's memory could not be had again");
  }
  arena.reserved_in = &driver::current();
}

}  // namespace unstick::state::arena
