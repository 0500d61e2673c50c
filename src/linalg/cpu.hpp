#pragma once

#include <memory>

#include "linalg/device.hpp"

namespace unstick::linalg {

/// BLAS and LAPACK. Through the same tiles the CPU too gets 64-bit sizes, bounded memory and progress.
template <class T>
class Cpu : public Device<T> {
 public:
  using typename Device<T>::Mark;
  using typename Device<T>::Sink;

  /// Half of the host's memory, since the program's matrices are there too.
  size_t available() const override;
  size_t bytes_for(Index elements) const override { return elements * sizeof(T); }
  Index grain() const override { return 128; }
  std::optional<Index> qr_workspace(Index rows, Index columns) override;
  std::optional<Index> svd_workspace(Index side, bool has_vectors) override;
  T* reserve(Index elements) override;

  void set(Mark) override {}
  void upload(Matrix<T> to, Matrix<const T> from, T scale, Mark after) override;
  void download(Matrix<const T> from, Mark, const Sink& sink) override { sink(from, 0, 0); }

  double most_operations() override;
  void multiply(T alpha, Matrix<const T> a, Matrix<const T> b, T beta, Matrix<T> c) override;
  void copy(Matrix<T> to, Matrix<const T> from) override;
  void clear(Matrix<T> matrix) override;
  void factor(Matrix<T> a, T* tau, Matrix<T> work) override;
  void expand(Matrix<T> a, const T* tau, Matrix<T> work) override;
  bool decompose(Matrix<T> a, T* s, Matrix<T> u, Matrix<T> vt, Matrix<T> work) override;

 private:
  std::unique_ptr<T[]> memory_;
};

}  // namespace unstick::linalg
