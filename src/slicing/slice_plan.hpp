#pragma once

#include <algorithm>
#include <optional>

#include "objects/code/timings.hpp"

namespace unstick::slicing {

/// Cuts a launch into whole waves, by the times of the slices so far. The first slice is one wave, and each
/// is at most twice the last. Two are queued at once, so each is aimed at half the budget.
class SlicePlan {
 public:
  /// `most` is the most waves that one launch can have. `forecast` is for one wave.
  SlicePlan(uint64_t waves, uint64_t most, objects::Duration budget,
            std::optional<objects::Duration> forecast);

  uint64_t waves_left() const { return left_; }

  /// The waves of the next slice.
  uint64_t take();

  /// What a slice of so many waves is expected to take.
  std::optional<objects::Duration> expected(uint64_t waves) const;

  void mark_finished(uint64_t waves, objects::Duration time);

  /// No more times will be known. The rest is to go in about as many slices as it needs, but at most
  /// `slices`.
  void settle(uint64_t slices);

  /// Only after `settle`.
  uint64_t slices_left() const { return (left_ - 1) / std::min(settled_, most_) + 1; }

 private:
  uint64_t fitting(objects::Duration wave) const;

  uint64_t left_;
  const uint64_t most_;
  const objects::Duration aim_;
  const std::optional<objects::Duration> forecast_;
  const uint64_t ceiling_;
  std::optional<objects::Duration> measured_;
  objects::Duration last_measured_{};
  uint64_t last_taken_ = 0;
  uint64_t settled_ = 0;
};

}  // namespace unstick::slicing
