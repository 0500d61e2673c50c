#pragma once

#include "launch/progress.hpp"
#include "report/event.hpp"

/// The latest launches of each stream, from which a fault's suspects are drawn.
namespace unstick::launch {

/// How many different launches in a row a stream remembers. Repeats of one are counted.
inline constexpr size_t log_length = 128;

void log(Timeline& timeline, const state::Launch& launch);

/// Fills in the event's suspects from the unfinished launches, and its kernel if only one can be at fault.
void blame(const std::vector<std::shared_ptr<Timeline>>& timelines, report::Event& event);

}  // namespace unstick::launch
