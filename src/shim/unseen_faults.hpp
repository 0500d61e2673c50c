#pragma once

namespace unstick::shim {

/// Arranges to say so if the process exits with a fault that it has not seen.
void watch_exit();

}  // namespace unstick::shim
