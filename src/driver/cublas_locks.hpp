#pragma once

#include "driver/loaded_code.hpp"

/// Some of cuBLAS's routines, such as `dot` and `amax`, return with their handle's mutex locked if the copy
/// of their result fails. In plain CUDA no later call can work anyway. After a recovery, the retry would
/// hang.
///
/// So cuBLAS's `pthread_mutex_lock` is unstick's. It takes over a mutex which a thread locked before an error
/// inside cuBLAS and still holds: at once for that thread itself, and after a second for any other.
namespace unstick::driver::cublas_locks {

/// For the shared library, before any thread can be waiting for such a mutex. Throws `Failure`.
void watch(const LoadedObject& cublas);

/// This thread's call from cuBLAS, which lies in `holder`, is about to fail. A file that has cuBLAS linked in
/// is watched only from now on, and `is_cublas_calling` tells cuBLAS's locking from the rest of that file's.
/// Throws `Failure`.
void expect_leak(const LoadedObject& holder, bool (*is_cublas_calling)());

inline bool is_shared_library(const LoadedObject& object) {
  return object.file_name().starts_with("libcublas");
}

}  // namespace unstick::driver::cublas_locks
