#pragma once

#include "linalg/matrix.hpp"

namespace unstick::linalg {

/// A matrix and its SVD, in the program's memory.
template <class T>
struct Decomposition {
  Matrix<const T> a;
  T* s = nullptr;
  bool has_vectors = false;
  Matrix<T> u = {};
  Matrix<T> vt = {};
};

/// Throws `WrongResult` unless `result` passes some tests that take a few passes over the matrices. The tests
/// run on the host, and so share nothing with the computation. `a` is tall, and of moderate size once times
/// `scale`.
template <class T>
void check_svd(const Decomposition<T>& result, double scale, bool is_lenient);

}  // namespace unstick::linalg
