#pragma once

#include "deadline/stopwatch.hpp"
#include "diagnose/candidates.hpp"
#include "report/event.hpp"

/// Which kernel caused a fault or overran a deadline. The driver doesn't say.
///
/// An event names a kernel only if every suspect is that kernel and the list is complete; after a deadline,
/// only if the launch can't have been waiting for another. An argument that matches the illegal access makes
/// a kernel no more than likely, since another may have read the same pointer from memory.
///
/// Each `blame` fills in the suspects of an event, and its kernel if that is certain. The graphs must have
/// been read, and the event must have its `access` and its `assertion`.
namespace unstick::diagnose {

/// `candidates` is left with those that the evidence doesn't rule out.
void blame(Candidates& candidates, report::Event& event);
/// Returns the launches that may have been too slow. Those of a graph that were running come first, and again
/// later.
Candidates blame(const deadline::Overrun& overrun, report::Event& event);

}  // namespace unstick::diagnose
