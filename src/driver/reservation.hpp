#pragma once

#include <cstdio>

#include "driver/instance.hpp"
#include "support/free_ranges.hpp"

/// Ranges of device addresses that belong to the process for good, and that every instance can reserve.
namespace unstick::driver::reservation {

/// Makes a new reservation through the current instance; elsewhere if `wanted.start` is taken. Throws
/// `Failure`.
Range make(Range wanted);

std::vector<Range> all();

/// While it lives, this thread is starting another instance, which must not see a reservation that is half
/// made.
class Starting {
 public:
  Starting();
  Starting(const Starting&) = delete;
  Starting& operator=(const Starting&) = delete;
  ~Starting();
};

/// While it lives, this thread is calling an instance that is not the program's. The CPU has only one view of
/// the reservations, so that instance is not allowed to make any part of them inaccessible.
class KeepHostAccess {
 public:
  KeepHostAccess();
  KeepHostAccess(const KeepHostAccess&) = delete;
  KeepHostAccess& operator=(const KeepHostAccess&) = delete;
  ~KeepHostAccess();
};

/// Reserves the range in another instance too. Throws `Failure`.
void repeat_in(const Instance& instance, Range range);

/// Ends an instance's reservation. The addresses stay the process's.
void end_in(const Instance& instance, Range range);

/// What an instance calls in place of the C library's `fopen`, and must ask before it changes a mapping.
FILE* open_file(const char* path, const char* mode);
bool is_being_repeated(Range range);
bool must_stay_accessible(Range range, int protection);
bool overlaps_any(Range range);

}  // namespace unstick::driver::reservation
