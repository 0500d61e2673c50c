#pragma once

namespace unstick::intercept {

/// Arranges to say so if the process exits with a fault that it has not seen.
void watch_exit();

}  // namespace unstick::intercept
