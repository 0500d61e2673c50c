#pragma once

#include "driver/loaded_code.hpp"

/// Some of cuBLAS's routines, such as `dot` and `amax`, return with their handle's mutex locked if the copy
/// of their result fails. In plain CUDA no later call can work anyway. After a recovery, the retry would
/// hang.
///
/// So once a thread has had an error inside cuBLAS, that library's `pthread_mutex_lock` is unstick's. It
/// takes over a mutex which that thread locked before the error and still holds: at once for that thread
/// itself, and after a second for any other.
namespace unstick::driver::cublas_locks {

/// This thread's call from `cublas`, a shared library, is about to fail. Throws `Failure`.
void expect_leak(const LoadedObject& cublas);

}  // namespace unstick::driver::cublas_locks
