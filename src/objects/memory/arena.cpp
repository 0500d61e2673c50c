#include "objects/memory/arena.hpp"

#include "driver/reservation.hpp"
#include "objects/memory/allocations.hpp"
#include "support/bytes.hpp"

namespace unstick::objects {
namespace {

constexpr size_t gibibyte = size_t{1} << 30;

/// Room for all the devices' memory, however fragmented.
size_t usual_size() {
  int devices = 0;
  DRIVER(cuDeviceGetCount).or_throw(&devices);
  size_t total = 0;
  for (CUdevice device = 0; device < devices; ++device) {
    size_t bytes = 0;
    DRIVER(cuDeviceTotalMem_v2).or_throw(&bytes, device);
    total += bytes;
  }
  return std::max(64 * gibibyte, round_up(4 * total, gibibyte));
}

}  // namespace

// All arenas begin far from the heap and from where mmap puts things, so that nothing else will want to be
// there.

Arena& Arena::own() {
  static auto* const arena = new Arena(0x2000'0000'0000, true);
  return *arena;
}

Arena& Arena::lent() {
  static auto* const arena = new Arena(0x3000'0000'0000, false);
  return *arena;
}

Arena& Arena::remote() {
  static auto* const arena = new Arena(0x4000'0000'0000, false);
  return *arena;
}

void Arena::grow(size_t least) {
  least = round_up(least, gibibyte);
  // A limit on address space may allow only less than usual.
  for (size_t size = std::max(least, usual_size());; size = std::max(least, round_up(size / 2, gibibyte))) {
    try {
      ranges_.push_back(driver::reservation::make({next_start_, size}));
      break;
    } catch (const driver::Failure& failure) {
      if (failure.code() != CUDA_ERROR_OUT_OF_MEMORY || size == least) throw;
    }
  }
  next_start_ += ranges_.back().size;
  give_locked(ranges_.back());
  if (is_claimed_) allocations::claim(ranges_.back());
}

Range Arena::take(size_t size, size_t alignment, uint64_t hint) {
  constexpr size_t beyond_any_address = size_t{1} << 47;
  if (size > beyond_any_address || alignment > beyond_any_address)
    throw driver::Failure(CUDA_ERROR_OUT_OF_MEMORY, "no address space is that large");
  size = round_up(size, step);
  alignment = std::max(alignment, step);
  const std::lock_guard lock(mutex_);
  if (hint != 0 && hint % alignment == 0 && free_.take_exactly({hint, size})) return {hint, size};

  Range padded{0, size + alignment - step};
  std::optional<uint64_t> start = free_.take(padded.size);
  if (!start) grow(padded.size);
  padded.start = start ? *start : *free_.take(padded.size);
  const Range taken{round_up(padded.start, alignment), size};
  give_locked({padded.start, taken.start - padded.start});
  give_locked({taken.end(), padded.end() - taken.end()});
  return taken;
}

void Arena::give(Range range) {
  const std::lock_guard lock(mutex_);
  give_locked({range.start, round_up(range.size, step)});
}

void Arena::give_locked(Range range) {
  for (const Range each : ranges_) {
    if (range.size != 0 && each.contains(range.start)) free_.give(range, each);
  }
}

}  // namespace unstick::objects
