#pragma once

#include <vector>

#include "linalg/gpu/cuda.hpp"

namespace unstick::linalg {

/// cuSOLVER, for the functions of `Device` that have these names.
template <class T>
class Solver {
 public:
  explicit Solver(cudaStream_t stream);

  std::optional<Index> qr_workspace(Index rows, Index columns) const;
  std::optional<Index> svd_workspace(Index side, bool has_vectors) const;
  void factor(Matrix<T> a, T* tau, Matrix<T> work) const;
  void expand(Matrix<T> a, const T* tau, Matrix<T> work) const;
  bool decompose(Matrix<T> a, T* s, Matrix<T> u, Matrix<T> vt, Matrix<T> work) const;

  /// By the polar decomposition: several times as fast, but far off for a matrix that is nearly singular.
  /// This method leaves `a` as it is, gives V and not its transpose, and is false if its result is not to be
  /// used.
  std::optional<Index> polar_workspace(Index side) const;
  bool decompose_by_polar(Matrix<const T> a, T* s, Matrix<T> u, Matrix<T> v, Matrix<T> work) const;

 private:
  struct Workspace {
    size_t on_device = 0;
    size_t on_host = 0;
  };

  /// Nothing if cuSOLVER refuses that size.
  std::optional<Workspace> geqrf_workspace(Index rows, Index columns) const;
  std::optional<Workspace> gesvd_workspace(Index side, bool has_vectors) const;
  std::optional<Workspace> gesvdp_workspace(Index side) const;

  /// Waits for the last routine. False if it did not converge.
  bool has_succeeded(const char* routine) const;

  int* info() const { return static_cast<int*>(info_.get()); }

  cudaStream_t stream_;
  const cuda::Owned<cusolverDnHandle_t, cusolverDnDestroy> handle_;
  const cuda::Memory info_;
};

}  // namespace unstick::linalg
