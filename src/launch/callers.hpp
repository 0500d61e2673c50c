#pragma once

#include "state/trail.hpp"

namespace unstick::launch {

/// The calling thread's stack, outside unstick. It lasts for good. Null once there are too many different
/// ones. `what` is being launched: it only helps to tell the stacks apart.
const state::CallStack* current_callers(const void* what);

}  // namespace unstick::launch
