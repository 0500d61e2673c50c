#pragma once

namespace unstick::intercept {

/// Arranges for a report if the process exits with a fault that the program has not seen.
void watch_exit();

}  // namespace unstick::intercept
