#pragma once

#include <optional>

#include "objects/code/timings.hpp"

/// How long a wave of a launch will take, from the last few launches of its kernel.
namespace unstick::slicing {

/// The forecast goes by the most alike of those launches, and errs on the long side: the time may grow with
/// any of the sizes. Nothing if the kernel has never been timed.
std::optional<objects::Duration> forecast(objects::Timings& timings, const objects::Sizes& sizes);

/// A launch has timed out, and its time will never be known. So no earlier time can be trusted.
void distrust_forecasts();

void learn(objects::Timings& timings, const objects::Sizes& sizes, objects::Duration wave);

}  // namespace unstick::slicing
