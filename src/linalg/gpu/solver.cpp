#include "linalg/gpu/solver.hpp"

#include <array>
#include <limits>

#include "linalg/overloads.hpp"

namespace unstick::linalg {
namespace {

template <class T>
constexpr cudaDataType data_type = routine_for<T>(CUDA_R_32F, CUDA_R_64F);

bool is_accepted(cusolverStatus_t status) {
  if (status == CUSOLVER_STATUS_INVALID_VALUE || status == CUSOLVER_STATUS_NOT_SUPPORTED) return false;
  cuda::check(status);
  return true;
}

/// Rounded up, so that what follows the square is aligned.
Index room_for_square(Index side) { return divide_up(side * side, 128) * 128; }

}  // namespace

template <class T>
Solver<T>::Solver(cudaStream_t stream)
    : stream_(stream),
      handle_(cuda::make<std::remove_const_t<decltype(handle_)>>(cusolverDnCreate)),
      info_(cuda::make<cuda::Memory>(cudaMalloc, sizeof(int))) {
  cuda::check(cusolverDnSetStream(handle_.get(), stream));
}

template <class T>
auto Solver<T>::geqrf_workspace(Index rows, Index columns) const -> std::optional<Workspace> {
  Workspace bytes;
  constexpr cudaDataType type = data_type<T>;
  const cusolverStatus_t status =
      cusolverDnXgeqrf_bufferSize(handle_.get(), nullptr, rows, columns, type, nullptr, rows, type, nullptr,
                                  type, &bytes.on_device, &bytes.on_host);
  return is_accepted(status) ? std::optional(bytes) : std::nullopt;
}

template <class T>
auto Solver<T>::gesvd_workspace(Index side, bool has_vectors) const -> std::optional<Workspace> {
  Workspace bytes;
  constexpr cudaDataType type = data_type<T>;
  const signed char job = has_vectors ? 'S' : 'N';
  const cusolverStatus_t status = cusolverDnXgesvd_bufferSize(
      handle_.get(), nullptr, job, job, side, side, type, nullptr, side, type, nullptr, type, nullptr, side,
      type, nullptr, side, type, &bytes.on_device, &bytes.on_host);
  return is_accepted(status) ? std::optional(bytes) : std::nullopt;
}

template <class T>
std::optional<Index> Solver<T>::qr_workspace(Index rows, Index columns) const {
  const std::optional<Workspace> to_factor = geqrf_workspace(rows, columns);
  int to_expand = 0;
  const auto query = routine_for<T>(cusolverDnSorgqr_bufferSize, cusolverDnDorgqr_bufferSize);
  if (!to_factor ||
      !is_accepted(query(handle_.get(), rows, columns, columns, nullptr, rows, nullptr, &to_expand)) ||
      to_expand < 0)
    return std::nullopt;
  return std::max<Index>(divide_up(to_factor->on_device, sizeof(T)), to_expand);
}

template <class T>
std::optional<Index> Solver<T>::svd_workspace(Index side, bool has_vectors) const {
  const std::optional<Workspace> bytes = gesvd_workspace(side, has_vectors);
  return bytes ? std::optional(divide_up(bytes->on_device, sizeof(T))) : std::nullopt;
}

template <class T>
bool Solver<T>::has_succeeded(const char* routine) const {
  int result = 0;
  cuda::check(cudaMemcpyAsync(&result, info(), sizeof result, cudaMemcpyDeviceToHost, stream_));
  cuda::check(cudaStreamSynchronize(stream_));
  if (result < 0)
    throw Error(std::string("cuSOLVER's ") + routine + " refused its argument " + std::to_string(-result));
  return result == 0;
}

template <class T>
void Solver<T>::factor(Matrix<T> a, T* tau, Matrix<T> work) const {
  constexpr cudaDataType type = data_type<T>;
  std::vector<char> on_host(geqrf_workspace(a.rows, a.columns).value().on_host);
  cuda::check(cusolverDnXgeqrf(handle_.get(), nullptr, a.rows, a.columns, type, a.data, a.stride, type, tau,
                               type, work.data, work.rows * sizeof(T), on_host.data(), on_host.size(),
                               info()));
  has_succeeded("geqrf");
}

template <class T>
void Solver<T>::expand(Matrix<T> a, const T* tau, Matrix<T> work) const {
  cuda::check(routine_for<T>(cusolverDnSorgqr, cusolverDnDorgqr)(
      handle_.get(), a.rows, a.columns, a.columns, a.data, a.stride, tau, work.data,
      std::min<Index>(work.rows, INT32_MAX), info()));
  has_succeeded("orgqr");
}

template <class T>
bool Solver<T>::decompose(Matrix<T> a, T* s, Matrix<T> u, Matrix<T> vt, Matrix<T> work) const {
  constexpr cudaDataType type = data_type<T>;
  const Index side = a.rows;
  const signed char job = u.rows != 0 ? 'S' : 'N';
  std::vector<char> on_host(gesvd_workspace(side, u.rows != 0).value().on_host);
  cuda::check(cusolverDnXgesvd(handle_.get(), nullptr, job, job, side, side, type, a.data, a.stride, type, s,
                               type, u.data, side, type, vt.data, side, type, work.data,
                               work.rows * sizeof(T), on_host.data(), on_host.size(), info()));
  return has_succeeded("gesvd");
}

template <class T>
auto Solver<T>::gesvdp_workspace(Index side) const -> std::optional<Workspace> {
  // The routine's workspace is to stay within 32-bit indexes.
  constexpr Index largest_side = 16'384;
  if (side > largest_side) return std::nullopt;
  Workspace bytes;
  constexpr cudaDataType type = data_type<T>;
  const cusolverStatus_t status = cusolverDnXgesvdp_bufferSize(
      handle_.get(), nullptr, CUSOLVER_EIG_MODE_VECTOR, 1, side, side, type, nullptr, side, type, nullptr,
      type, nullptr, side, type, nullptr, side, type, &bytes.on_device, &bytes.on_host);
  return is_accepted(status) ? std::optional(bytes) : std::nullopt;
}

template <class T>
std::optional<Index> Solver<T>::polar_workspace(Index side) const {
  const std::optional<Workspace> bytes = gesvdp_workspace(side);
  return bytes ? std::optional(room_for_square(side) + divide_up(bytes->on_device, sizeof(T))) : std::nullopt;
}

template <class T>
bool Solver<T>::decompose_by_polar(Matrix<const T> a, T* s, Matrix<T> u, Matrix<T> v, Matrix<T> work) const {
  constexpr cudaDataType type = data_type<T>;
  const Index side = a.rows;
  const Workspace bytes = gesvdp_workspace(side).value();
  std::vector<char> on_host(bytes.on_host);
  double perturbation = 0;
  cuda::copy(Matrix<T>::packed(work.data, side, side), a, stream_);
  cuda::check(cusolverDnXgesvdp(handle_.get(), nullptr, CUSOLVER_EIG_MODE_VECTOR, 1, side, side, type,
                                work.data, side, type, s, type, u.data, side, type, v.data, side, type,
                                work.data + room_for_square(side), bytes.on_device, on_host.data(),
                                on_host.size(), info(), &perturbation));
  std::array<T, 2> ends{};
  cuda::check(cudaMemcpyAsync(&ends[0], s, sizeof(T), cudaMemcpyDeviceToHost, stream_));
  cuda::check(cudaMemcpyAsync(&ends[1], s + side - 1, sizeof(T), cudaMemcpyDeviceToHost, stream_));
  return has_succeeded("gesvdp") && perturbation == 0 &&
         ends[1] > 100 * std::numeric_limits<T>::epsilon() * ends[0];
}

template class Solver<float>;
template class Solver<double>;

}  // namespace unstick::linalg
