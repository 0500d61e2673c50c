#pragma once

#include <functional>
#include <optional>

#include "linalg/matrix.hpp"

namespace unstick::linalg {

/// What the tiled algorithms run on: a GPU, or the CPU. The device's own matrices lie in the memory from
/// `reserve`.
///
/// Computations are queued, and run in order. A transfer runs beside them, after the point in that queue at
/// which its `Mark` was last set.
template <class T>
class Device {
 public:
  using Mark = int;
  static constexpr Mark marks = 8;

  /// No matrix on the device has more rows.
  static constexpr Index tallest = 1 << 24;

  /// Is given the part of a download that begins at that row and column.
  using Sink = std::function<void(Matrix<const T> part, Index row, Index column)>;

  virtual ~Device() = default;

  /// The bytes that can be had, and those that reserving so many elements would take in all.
  virtual size_t available() const = 0;
  virtual size_t bytes_for(Index elements) const = 0;

  /// Sides that are multiples of this run fastest.
  virtual Index grain() const = 0;

  /// The elements of scratch memory for `factor` and `expand`, and for `decompose`. Nothing if the size is
  /// too large.
  virtual std::optional<Index> qr_workspace(Index rows, Index columns) = 0;
  virtual std::optional<Index> svd_workspace(Index side, bool has_vectors) = 0;

  /// With so many elements, `decompose` has a faster way to the vectors.
  virtual std::optional<Index> ample_svd_workspace(Index /*side*/) { return std::nullopt; }

  /// Only once.
  virtual T* reserve(Index elements) = 0;

  virtual void set(Mark mark) = 0;

  /// Uploads `scale` times `from`. Later computations wait for the upload.
  virtual void upload(Matrix<T> to, Matrix<const T> from, T scale, Mark after) = 0;

  /// The parts come in the order of the columns, whole if those are short, and each only once it is known to
  /// be good.
  virtual void download(Matrix<const T> from, Mark after, const Sink& sink) = 0;

  /// The most operations that one `multiply` should have.
  virtual double most_operations() = 0;

  /// c = alpha a b + beta c. Only here may a matrix on the device be transposed.
  virtual void multiply(T alpha, Matrix<const T> a, Matrix<const T> b, T beta, Matrix<T> c) = 0;
  virtual void copy(Matrix<T> to, Matrix<const T> from) = 0;
  virtual void clear(Matrix<T> matrix) = 0;

  /// LAPACK's geqrf and orgqr.
  virtual void factor(Matrix<T> a, T* tau, Matrix<T> work) = 0;
  virtual void expand(Matrix<T> a, const T* tau, Matrix<T> work) = 0;

  /// The SVD of a square, which is overwritten. `u` and `vt` may be empty. False if the SVD doesn't converge.
  virtual bool decompose(Matrix<T> a, T* s, Matrix<T> u, Matrix<T> vt, Matrix<T> work) = 0;
};

}  // namespace unstick::linalg
