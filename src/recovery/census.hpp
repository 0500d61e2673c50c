#pragma once

#include "state/timeline.hpp"

/// When threads were started. One that started after a fault was told can't have been relying on the work
/// that it took, and a server that starts a thread for each request would otherwise never hear the end of it.
namespace unstick::recovery::census {

/// Lists the threads alive at `now`.
void take(state::Tick now);

/// The last census that the calling thread was not in; 0 if it was in them all.
state::Tick born_after();

}  // namespace unstick::recovery::census
