#pragma once

#include "launch/progress.hpp"
#include "launch/stopwatch.hpp"
#include "report/event.hpp"

/// Each fills in an event's suspects, and its kernel if that is certain. The graphs must have been read.
namespace unstick::launch {

void blame(CUresult fault, const std::vector<std::shared_ptr<Timeline>>& timelines, report::Event& event);
void blame(const Overrun& overrun, report::Event& event);

}  // namespace unstick::launch
