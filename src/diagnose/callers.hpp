#pragma once

#include "objects/core/launch_log.hpp"

namespace unstick::diagnose {

/// The calling thread's stack, outside unstick. The result lasts for good. Null once there are too many
/// different stacks. `what` is being launched, and only helps to tell the stacks apart.
const objects::CallStack* current_callers(const void* what);

}  // namespace unstick::diagnose
