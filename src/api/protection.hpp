#pragma once

#include "api/errors.hpp"

namespace unstick::api {

/// Why this process's CUDA calls are not protected; null if they are. Loads the driver, without `cuInit`.
const char* why_unprotected();

/// Throws `Failure` unless the calls are protected.
void require_protection();

/// Runs `body` as one of the program's CUDA calls would be: inside a `CallScope`, and again after a recovery,
/// or once there is room. `bytes` is how much device memory `body` asks for. A `driver::Failure` becomes the
/// result.
CUresult as_driver_call(FunctionRef<void()> body, size_t bytes = 0);

}  // namespace unstick::api
