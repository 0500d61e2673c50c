#pragma once

#include <atomic>

namespace unstick::intercept {

enum class Mode { starting, running, forked, broken };

/// Only `start_up` sets this. In a child forked after `cuInit`, where the driver refuses everything, calls go
/// straight to the driver.
inline std::atomic<Mode> current_mode = Mode::starting;

}  // namespace unstick::intercept
