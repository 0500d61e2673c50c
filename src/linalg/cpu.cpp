#include "linalg/cpu.hpp"

#include <cblas.h>
#include <unistd.h>

#include <cmath>
#include <complex>
#include <unstick/linalg.hpp>

// NOLINTBEGIN(readability-identifier-naming)
#define lapack_complex_float std::complex<float>
#define lapack_complex_double std::complex<double>
// NOLINTEND(readability-identifier-naming)
#include <lapacke.h>

#include "linalg/host.hpp"
#include "linalg/overloads.hpp"

namespace unstick::linalg {
namespace {

/// LAPACK's routines gain little from the workspace of a larger block.
constexpr Index lapack_block = 64;

void check_lapack(lapack_int info, const char* routine) {
  if (info < 0)
    throw Error(std::string("LAPACK's ") + routine + " refused its argument " + std::to_string(-info));
}

}  // namespace

template <class T>
size_t Cpu<T>::available() const {
  return static_cast<size_t>(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE) / 2;
}

template <class T>
std::optional<Index> Cpu<T>::qr_workspace(Index, Index columns) {
  return columns * lapack_block;
}

// From gesdd's manual, since a query answers in floating point, and can round down.
template <class T>
std::optional<Index> Cpu<T>::svd_workspace(Index side, bool has_vectors) {
  const Index size = (has_vectors ? 4 * side * side : 0) + (10 + 2 * lapack_block) * side;
  return size <= INT32_MAX ? std::optional(size) : std::nullopt;
}

template <class T>
T* Cpu<T>::reserve(Index elements) {
  memory_ = std::make_unique_for_overwrite<T[]>(elements);
  return memory_.get();
}

template <class T>
void Cpu<T>::upload(Matrix<T> to, Matrix<const T> from, T scale, Mark) {
  host::assign(to, from, scale);
}

template <class T>
double Cpu<T>::most_operations() {
  return HUGE_VAL;
}

template <class T>
void Cpu<T>::multiply(T alpha, Matrix<const T> a, Matrix<const T> b, T beta, Matrix<T> c) {
  const auto op = [](Matrix<const T> matrix) { return matrix.is_transposed ? CblasTrans : CblasNoTrans; };
  routine_for<T>(cblas_sgemm, cblas_dgemm)(CblasColMajor, op(a), op(b), c.rows, c.columns, a.columns, alpha,
                                           a.data, a.stride, b.data, b.stride, beta, c.data, c.stride);
}

template <class T>
void Cpu<T>::copy(Matrix<T> to, Matrix<const T> from) {
  host::assign(to, from);
}

template <class T>
void Cpu<T>::clear(Matrix<T> matrix) {
  host::assign<T>(matrix, matrix, 0);
}

template <class T>
void Cpu<T>::factor(Matrix<T> a, T* tau, Matrix<T> work) {
  const auto geqrf = routine_for<T>(LAPACKE_sgeqrf_work, LAPACKE_dgeqrf_work);
  check_lapack(geqrf(LAPACK_COL_MAJOR, a.rows, a.columns, a.data, a.stride, tau, work.data, work.rows),
               "geqrf");
}

template <class T>
void Cpu<T>::expand(Matrix<T> a, const T* tau, Matrix<T> work) {
  const auto orgqr = routine_for<T>(LAPACKE_sorgqr_work, LAPACKE_dorgqr_work);
  check_lapack(
      orgqr(LAPACK_COL_MAJOR, a.rows, a.columns, a.columns, a.data, a.stride, tau, work.data, work.rows),
      "orgqr");
}

template <class T>
bool Cpu<T>::decompose(Matrix<T> a, T* s, Matrix<T> u, Matrix<T> vt, Matrix<T> work) {
  std::vector<lapack_int> integers(8 * a.rows);
  const lapack_int info = routine_for<T>(LAPACKE_sgesdd_work, LAPACKE_dgesdd_work)(
      LAPACK_COL_MAJOR, u.rows != 0 ? 'S' : 'N', a.rows, a.columns, a.data, a.stride, s, u.data, u.stride,
      vt.data, vt.stride, work.data, work.rows, integers.data());
  check_lapack(info, "gesdd");
  return info == 0;
}

template class Cpu<float>;
template class Cpu<double>;

}  // namespace unstick::linalg
