#pragma once

#include "objects/core/launch_log.hpp"

namespace unstick::diagnose {

/// The calling thread's stack, outside unstick. It lasts for good. Null once there are too many different
/// ones. `what` is being launched: it only helps to tell the stacks apart.
const objects::CallStack* current_callers(const void* what);

}  // namespace unstick::diagnose
