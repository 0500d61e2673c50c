#pragma once

#include "launch/progress.hpp"

/// The latest launches of each stream, from which a fault's suspects are drawn when it is not traced.
namespace unstick::launch {

/// How many different launches in a row a stream remembers. Repeats of one are counted.
inline constexpr size_t log_length = 128;

/// For how many launches it keeps the arguments too.
inline constexpr size_t footprints_kept = 64;

void log(Timeline& timeline, const state::Footprint& footprint);

/// Whether CUDA_LAUNCH_BLOCKING makes each launch wait for its kernel.
bool launches_block();

}  // namespace unstick::launch
