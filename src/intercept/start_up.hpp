#pragma once

#include "driver/errors.hpp"
#include "intercept/mode.hpp"

/// Loading the driver, at the program's first call.
namespace unstick::intercept {

Mode start();

/// Loads the driver on first use. If that fails, the reason is printed once, and the shim is `broken`.
inline Mode mode() {
  const Mode now = current_mode.load(std::memory_order_acquire);
  return now != Mode::starting ? now : start();
}

/// Why the shim is `broken`.
const driver::Failure& start_up_failure();

/// Whether the driver is too old, or only forwards to another file. Calls then go straight to the driver, as
/// they would without unstick.
bool is_driver_unsupported();

/// `cuInit` has succeeded.
void after_first_init();

}  // namespace unstick::intercept
