#pragma once

#include <optional>

#include "state/context.hpp"

namespace unstick::state {

/// Its successor has never been recorded, so waits on it succeed unless the ledger says otherwise.
class Event final : public Object<CUevent> {
 public:
  Event(CUevent real, Context& context, unsigned flags) : Object(real), context_(context), flags_(flags) {}

  Context& context() const { return context_; }

  /// `ran` is false for a record that was dropped, and so has no time.
  void note_recorded(bool ran);

  /// As `cuEventElapsedTime`, for events that may have been recorded in different instances.
  static CUresult elapsed(float* milliseconds, Event& start, Event& end, FunctionRef<CUresult()> in_driver);

  /// Reads the time of each recorded event, on the host's clock. All their work must have finished.
  static void save_times();

  /// Ties a new instance's clocks to the host's, if any time was saved.
  static void resume_times();

  Milestone milestone;

 private:
  CUevent rebuild() override;
  CUresult host_time(double& milliseconds);
  bool is_timed_here() const { return timed_in_ == driver::generation(); }

  static constexpr driver::Generation never = ~driver::Generation{0};

  Context& context_;
  const unsigned flags_;
  std::atomic<driver::Generation> timed_in_ = never;
  std::atomic<double> saved_time_ = 0;  // 0 for none.
  std::atomic<bool> dropped_ = false;
};

}  // namespace unstick::state
