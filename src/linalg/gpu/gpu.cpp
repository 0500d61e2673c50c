#include "linalg/gpu/gpu.hpp"

#include <cuda.h>

#include <array>
#include <cmath>

#include "linalg/gpu/link.hpp"
#include "linalg/gpu/solver.hpp"
#include "linalg/overloads.hpp"

namespace unstick::linalg {
namespace {

/// What the libraries' handles allocate on Hopper, 64 and 160 MiB, and a little more.
constexpr size_t memory_for(Libraries libraries) {
  return size_t{libraries == Libraries::blas ? 72U : 168U} << 20;
}

/// All that one try holds on the GPU. A handle made in a lost try may have lost its set-up, so each try has
/// its own handles.
template <class T>
class Gpu final : public Device<T> {
 public:
  using typename Device<T>::Mark;
  using typename Device<T>::Sink;

  Gpu(cudaStream_t stream, Libraries libraries) : stream_(stream), for_handles_(memory_for(libraries)) {
    int device = 0;
    size_t total = 0;
    cuda::check(cudaGetDevice(&device));
    cuda::check(cudaMemGetInfo(&free_, &total));
    const Limits limits = device_limits(device);
    budget_ = std::min(limits.slice, limits.deadline);
  }

  size_t available() const override { return free_; }

  /// The libraries load their code as they go, and more of it for larger work.
  size_t bytes_for(Index elements) const override {
    return elements * sizeof(T) / 32 * 33 + 32 + for_handles_;
  }

  Index grain() const override { return 128; }

  // With no room even to ask, the plan is to say what the job needs without workspaces.
  std::optional<Index> qr_workspace(Index rows, Index columns) override {
    return free_ >= for_handles_ ? solver().qr_workspace(rows, columns) : 0;
  }
  std::optional<Index> svd_workspace(Index side, bool has_vectors) override {
    return free_ >= for_handles_ ? solver().svd_workspace(side, has_vectors) : 0;
  }

  std::optional<Index> ample_svd_workspace(Index side) override {
    return free_ >= for_handles_ ? solver().polar_workspace(side) : std::nullopt;
  }

  T* reserve(Index elements) override {
    blas_ = cuda::make<decltype(blas_)>(cublasCreate_v2);
    cuda::check(cublasSetStream(blas_.get(), stream_));
    if (std::isfinite(budget_)) most_operations_ = measure_rate() * budget_ / 4;
    memory_ = cuda::make<cuda::Memory>(cudaMalloc, elements * sizeof(T));
    up_.emplace(3, elements);
    down_.emplace(2, elements);
    for (cuda::Signal& each : marks_) each = cuda::new_signal();
    return static_cast<T*>(memory_.get());
  }

  void set(Mark mark) override { cuda::check(cudaEventRecord(marks_.at(mark).get(), stream_)); }

  void upload(Matrix<T> to, Matrix<const T> from, T scale, Mark after) override {
    cuda::check(cudaStreamWaitEvent(stream_, up_->upload(to, from, scale, marks_.at(after).get()), 0));
  }

  void download(Matrix<const T> from, Mark after, const Sink& sink) override {
    down_->download(from, marks_.at(after).get(), sink);
  }

  double most_operations() override { return most_operations_; }

  void multiply(T alpha, Matrix<const T> a, Matrix<const T> b, T beta, Matrix<T> c) override {
    const auto op = [](Matrix<const T> matrix) { return matrix.is_transposed ? CUBLAS_OP_T : CUBLAS_OP_N; };
    cuda::check(routine_for<T>(cublasSgemm_v2, cublasDgemm_v2)(blas_.get(), op(a), op(b), c.rows, c.columns,
                                                               a.columns, &alpha, a.data, a.stride, b.data,
                                                               b.stride, &beta, c.data, c.stride));
  }

  void copy(Matrix<T> to, Matrix<const T> from) override { cuda::copy(to, from, stream_); }

  void clear(Matrix<T> matrix) override {
    cuda::check(cudaMemset2DAsync(matrix.data, matrix.stride * sizeof(T), 0, matrix.rows * sizeof(T),
                                  matrix.columns, stream_));
  }

  void factor(Matrix<T> a, T* tau, Matrix<T> work) override { solver().factor(a, tau, work); }
  void expand(Matrix<T> a, const T* tau, Matrix<T> work) override { solver().expand(a, tau, work); }

  bool decompose(Matrix<T> a, T* s, Matrix<T> u, Matrix<T> vt, Matrix<T> work) override {
    const std::optional<Index> ample = u.rows != 0 ? ample_svd_workspace(a.rows) : std::nullopt;
    if (!ample || work.rows != *ample || !solver().decompose_by_polar(a, s, u, vt, work))
      return solver().decompose(a, s, u, vt, work);
    const T one = 1;
    const T zero = 0;
    cuda::check(routine_for<T>(cublasSgeam, cublasDgeam)(blas_.get(), CUBLAS_OP_T, CUBLAS_OP_N, a.rows,
                                                         a.rows, &one, vt.data, vt.stride, &zero, a.data,
                                                         a.stride, a.data, a.stride));
    copy(vt, a);
    return true;
  }

 private:
  Solver<T>& solver() { return solver_ ? *solver_ : solver_.emplace(stream_); }

  /// Operations a second, in a product that is brief on any GPU. A larger product goes faster, so this errs
  /// on the safe side. The first run loads the kernel.
  double measure_rate() {
    using Clock = std::chrono::steady_clock;
    constexpr Index side = 768;
    const auto memory = cuda::make<cuda::Memory>(cudaMalloc, 2 * side * side * sizeof(T));
    const auto both = Matrix<T>::packed(static_cast<T*>(memory.get()), side, 2 * side);
    const Matrix<T> factor = both.column_range(0, side);
    clear(factor);
    Seconds best = Seconds::max();
    for (int run = 0; run < 3; ++run) {
      const Clock::time_point start = Clock::now();
      multiply(1, factor, factor, 0, both.column_range(side, side));
      cuda::check(cudaStreamSynchronize(stream_));
      best = std::min<Seconds>(best, Clock::now() - start);
    }
    return 2.0 * side * side * side / best.count();
  }

  cudaStream_t stream_;
  const size_t for_handles_;
  size_t free_ = 0;
  double budget_ = HUGE_VAL;
  double most_operations_ = HUGE_VAL;
  cuda::Memory memory_;
  cuda::Owned<cublasHandle_t, cublasDestroy_v2> blas_;
  std::optional<Solver<T>> solver_;
  std::array<cuda::Signal, Device<T>::marks> marks_;
  std::optional<Link<T>> up_;
  std::optional<Link<T>> down_;
};

}  // namespace

template <class T>
CurrentGpu<T>::CurrentGpu(const Options& options, Libraries libraries)
    : options_(options), libraries_(libraries) {
  if (!options.progress) return;
  options_.progress = [this, &options](uint64_t done, uint64_t count) {
    bool goes_on = true;
    helper_.call_home([&] { goes_on = options.progress(done, count); });
    return goes_on;
  };
}

template <class T>
void CurrentGpu<T>::attempt(const std::function<void(const std::optional<Event>& loss)>& work) {
  const double usual_deadline = device_limits().deadline;
  std::optional<Seconds> deadline = options_.deadline;
  if (!deadline && std::isfinite(usual_deadline)) deadline = Seconds(usual_deadline);
  CUcontext context = nullptr;
  cuCtxGetCurrent(&context);

  for (std::optional<Event> loss;;) {
    try {
      return helper_.run([&] {
        if (context != nullptr) cuCtxSetCurrent(context);
        // Work that was lost before now is not this try's, though the libraries' waits would cover it.
        if (cudaDeviceSynchronize() != cudaSuccess) cudaGetLastError();
        const cuda::Stream stream = cuda::new_stream();
        stream_ = stream.get();
        // There are no buffers to put back: the results are kept on the host, as they come.
        unstick::attempt({}, [&] { work(loss); }, {stream_, 0, deadline});
      });
    } catch (const Error& error) {
      loss = error.event();
      if (!loss || !loss->recovered) throw;
    }
  }
}

template <class T>
bool CurrentGpu<T>::holds(const void* memory) {
  cudaPointerAttributes attributes{};
  if (cudaPointerGetAttributes(&attributes, memory) != cudaSuccess) cudaGetLastError();
  return attributes.type == cudaMemoryTypeDevice;
}

template <class T>
std::unique_ptr<Device<T>> CurrentGpu<T>::open() {
  return std::make_unique<Gpu<T>>(stream_, libraries_);
}

template class CurrentGpu<float>;
template class CurrentGpu<double>;

}  // namespace unstick::linalg
