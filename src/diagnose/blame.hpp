#pragma once

#include "deadline/stopwatch.hpp"
#include "lost_work/progress.hpp"
#include "report/event.hpp"

/// Each fills in an event's suspects, and its kernel if that is certain. The graphs must have been read.
namespace unstick::diagnose {

void blame(CUresult fault, const std::vector<std::shared_ptr<objects::Timeline>>& timelines,
           report::Event& event);
void blame(const deadline::Overrun& overrun, report::Event& event);

}  // namespace unstick::diagnose
