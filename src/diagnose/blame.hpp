#pragma once

#include "deadline/stopwatch.hpp"
#include "lost_work/progress.hpp"
#include "report/event.hpp"

/// Which kernel caused a fault or overran a deadline. The driver doesn't say.
///
/// With tracing, the suspects are the launches that were running. Without, they are all the launches in the
/// streams' launch logs that no wait had covered. A graph stands for all its kernels. An event names a kernel
/// only if every suspect is that kernel and the list is complete; after a deadline, only if the launch can't
/// have been waiting for another.
///
/// Each `blame` fills in the suspects of an event, and its kernel if that is certain. The graphs must have
/// been read, and the event must have its `access`.
namespace unstick::diagnose {

void blame(const std::vector<std::shared_ptr<objects::Timeline>>& timelines, report::Event& event);
void blame(const deadline::Overrun& overrun, report::Event& event);

}  // namespace unstick::diagnose
