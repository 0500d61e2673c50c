#include "slicing/slice_plan.hpp"

#include <algorithm>

namespace unstick::slicing {
namespace {

/// Cheap blocks may be followed by dear ones. So a launch whose whole time is not known has at least so many
/// slices, however short the first of them are.
constexpr uint64_t fewest_slices = 32;

}  // namespace

SlicePlan::SlicePlan(uint64_t waves, uint64_t most, objects::Duration budget,
                     std::optional<objects::Duration> forecast)
    : left_(waves),
      most_(most),
      aim_(budget / 2),
      forecast_(forecast),
      ceiling_(std::max(waves / fewest_slices, forecast ? fitting(*forecast) : 1)) {}

uint64_t SlicePlan::fitting(objects::Duration wave) const {
  return wave * most_ <= aim_ ? most_ : std::max<uint64_t>(aim_ / wave, 1);
}

uint64_t SlicePlan::take() {
  const uint64_t wanted = settled_ != 0 ? settled_
                          : measured_   ? std::min({fitting(*measured_), 2 * last_taken_, ceiling_})
                                        : 1;
  last_taken_ = std::min({wanted, most_, left_});
  left_ -= last_taken_;
  return last_taken_;
}

std::optional<objects::Duration> SlicePlan::expected(uint64_t waves) const {
  const std::optional<objects::Duration> wave = measured_ ? measured_ : forecast_;
  return wave ? std::optional(*wave * waves) : std::nullopt;
}

void SlicePlan::mark_finished(uint64_t waves, objects::Duration time) {
  measured_ = std::max(time / waves, last_measured_);
  last_measured_ = time / waves;
}

void SlicePlan::settle(uint64_t slices) {
  const std::optional<objects::Duration> wave = expected(1);
  settled_ = std::max(wave ? fitting(*wave) : 1, (left_ + slices - 1) / slices);
}

}  // namespace unstick::slicing
