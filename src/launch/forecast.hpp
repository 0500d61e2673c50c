#pragma once

#include <optional>

#include "state/timings.hpp"

/// How long a wave of a launch will take, from the last few launches of its kernel.
namespace unstick::launch {

/// It goes by the most alike of those, and errs on the long side: the time may grow with any of the sizes.
/// Nothing if the kernel has never been timed.
std::optional<state::Duration> forecast(state::Timings& timings, const state::Sizes& sizes);

/// A launch has timed out, and its time will never be known. So no earlier time can be trusted.
void distrust_forecasts();

void learn(state::Timings& timings, const state::Sizes& sizes, state::Duration wave);

}  // namespace unstick::launch
