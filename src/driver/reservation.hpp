#pragma once

#include "driver/instance.hpp"
#include "support/free_ranges.hpp"
#include "support/function_ref.hpp"

namespace unstick::driver {

/// A range of device addresses that passes from one instance to the next. Methods throw `Failure`.
class Reservation {
 public:
  Reservation() = default;

  /// In the current instance; elsewhere if `wanted.start` is taken.
  explicit Reservation(Range wanted);

  Range range() const { return range_; }

  /// Runs `start_up`, which starts another instance, so that the new one can later have the range.
  void hide_during(FunctionRef<void()> start_up);

  /// Its holder lets go of it; nothing may be mapped there.
  void vacate();

  /// The current instance takes it over.
  void occupy();

 private:
  Range range_;
  const Instance* holder_ = nullptr;
};

}  // namespace unstick::driver
