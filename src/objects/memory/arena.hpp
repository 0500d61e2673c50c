#pragma once

#include <vector>

#include "support/free_ranges.hpp"
#include "support/mutex.hpp"

namespace unstick::objects {

/// Device addresses, carved from a few large reservations. Each instance repeats the reservations whole,
/// since the driver grants a small reservation no say in its address.
class Arena {
 public:
  static constexpr size_t step = size_t{2} << 20;

  /// For unstick's heaps.
  static Arena& own();
  /// For the program's `cuMemAddressReserve`.
  static Arena& lent();
  /// For snapshot memory.
  static Arena& remote();

  /// At `hint` if that is free. Throws `driver::Failure`.
  Range take(size_t size, size_t alignment = 0, uint64_t hint = 0);
  void give(Range range);

 private:
  Arena(uint64_t preferred_start, bool is_claimed) : next_start_(preferred_start), is_claimed_(is_claimed) {}

  void grow(size_t least);
  void give_locked(Range range);

  Mutex<LockKind::arena> mutex_;
  uint64_t next_start_;
  const bool is_claimed_;
  std::vector<Range> ranges_;
  FreeRanges free_;
};

}  // namespace unstick::objects
