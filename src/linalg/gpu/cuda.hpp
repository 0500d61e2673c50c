#pragma once

#include <cublas_v2.h>
#include <cuda_runtime_api.h>
#include <cusolverDn.h>

#include <unstick/unstick.hpp>

#include "linalg/matrix.hpp"

/// CUDA's errors as exceptions, and owners for its handles. Within an attempt, a fault or a lack of memory
/// behind such an exception is what the attempt goes by.
namespace unstick::linalg::cuda {

inline void check(cudaError_t result) {
  if (result == cudaSuccess) return;
  cudaGetLastError();
  throw Error(std::string("CUDA failed: ") + cudaGetErrorString(result));
}

inline void check(cublasStatus_t result) {
  if (result != CUBLAS_STATUS_SUCCESS)
    throw Error(std::string("cuBLAS failed: ") + cublasGetStatusString(result));
}

inline void check(cusolverStatus_t result) {
  if (result != CUSOLVER_STATUS_SUCCESS) throw Error("cuSOLVER failed with status " + std::to_string(result));
}

template <auto destroy>
struct Destroyer {
  template <class Handle>
  void operator()(Handle handle) const {
    destroy(handle);
  }
};

template <class Handle, auto destroy>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Destroyer<destroy>>;

/// From a function that returns the handle through its first argument.
template <class Owner, class Create, class... Arguments>
Owner make(Create create, Arguments... arguments) {
  typename Owner::pointer handle = nullptr;
  check(create(&handle, arguments...));
  return Owner(handle);
}

using Stream = Owned<cudaStream_t, cudaStreamDestroy>;
using Signal = Owned<cudaEvent_t, cudaEventDestroy>;
using Memory = Owned<void*, cudaFree>;
using PinnedMemory = Owned<void*, cudaFreeHost>;

/// The stream has no order with the program's own work.
inline Stream new_stream() { return make<Stream>(cudaStreamCreateWithFlags, cudaStreamNonBlocking); }
inline Signal new_signal() { return make<Signal>(cudaEventCreateWithFlags, cudaEventDisableTiming); }

template <class T>
void copy(Matrix<T> to, Matrix<const T> from, cudaStream_t stream) {
  check(cudaMemcpy2DAsync(to.data, to.stride * sizeof(T), from.data, from.stride * sizeof(T),
                          to.rows * sizeof(T), to.columns, cudaMemcpyDefault, stream));
}

}  // namespace unstick::linalg::cuda
