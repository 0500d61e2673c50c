#pragma once

#include "lost_work/progress.hpp"

/// The latest launches of each stream, from which a fault's suspects are drawn when tracing is off.
namespace unstick::diagnose {

using objects::Tick;
using objects::Timeline;

/// How many different launches in a row a stream remembers. Repeats of one are counted.
inline constexpr size_t log_length = 128;

/// For how many launches a stream keeps the arguments too.
inline constexpr size_t entries_kept = 64;

void log(Timeline& timeline, const objects::LaunchRecord& entry);

/// Whether CUDA_LAUNCH_BLOCKING makes each launch wait for its kernel.
bool launches_block();

}  // namespace unstick::diagnose
