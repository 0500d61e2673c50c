// What becomes of an error that goes through the runtime or a library. It is built with and without
// optimisation and symbols, since unstick reads the program's code to learn whether a result is used.

#include <cufft.h>

#include <thread>

#include "harness.hpp"

namespace {

volatile bool is_strict = false;
const bool is_stripped = std::getenv("IS_STRIPPED") != nullptr;

/// As CUDA's samples check.
__attribute__((noinline)) bool has_failed() { return cudaGetLastError() != cudaSuccess; }

/// Runs three jobs, of which the second faults. `finish` says whether it saw an error.
template <class Finish>
void run_jobs(bool is_carried, const Finish& finish) {
  int* data = pinned_ramp(0);
  for (int job = 1; job <= 3; ++job) {
    cudaStream_t stream = independent_stream();
    if (job == 2) configured(store_at, 1, 1, 0, stream)(nowhere);
    configured(fill, 1, count, 0, stream)(data, job);
    const bool failed = finish(stream);
    EXPECT_EQ(failed, job == 2) << "job " << job;
    if (!failed) expect_host_ramp(data, job);
    cudaGetLastError();
  }
  // A call that only carried the error did not cover the lost work, so the first that does gets it too.
  const cudaError_t at_end = cudaDeviceSynchronize();
  EXPECT_TRUE(at_end == cudaSuccess || (is_carried && at_end == cudaErrorIllegalAddress))
      << "the error came twice";
  cudaGetLastError();
}

TEST(LostWork, ignored_wait) {
  run_jobs(true, [](cudaStream_t stream) {
    cudaStreamSynchronize(stream);
    return cudaStreamDestroy(stream) != cudaSuccess;
  });
}

TEST(LostWork, overwritten_result) {
  run_jobs(true, [](cudaStream_t stream) {
    cudaError_t waited = cudaStreamSynchronize(stream);
    if (!is_strict) waited = cudaSuccess;
    const cudaError_t destroyed = cudaStreamDestroy(stream);
    return waited != cudaSuccess || destroyed != cudaSuccess;
  });
}

TEST(LostWork, checked_wait) {
  run_jobs(false, [](cudaStream_t stream) {
    const cudaError_t waited = cudaStreamSynchronize(stream);
    OK(cudaStreamDestroy(stream));
    return waited != cudaSuccess;
  });
}

TEST(LostWork, last_error) {
  run_jobs(is_stripped, [](cudaStream_t stream) {
    cudaStreamSynchronize(stream);
    const bool failed = has_failed();
    // Without symbols that call can't be told from another wait, so the error comes once more.
    const cudaError_t destroyed = cudaStreamDestroy(stream);
    EXPECT_TRUE(destroyed == cudaSuccess || is_stripped) << "the error came twice";
    return failed;
  });
}

TEST(LostWork, pageable_copy) {
  const int* source = device_ramp(1);
  OK(cudaDeviceSynchronize());
  run_jobs(false, [&](cudaStream_t stream) {
    int value = 0;
    return cudaMemcpyAsync(&value, source, sizeof value, cudaMemcpyDeviceToHost, stream) != cudaSuccess;
  });
}

TEST(LostWork, free_as_wait) {
  int* scratch = device_ramp(1);
  int* pinned = pinned_ramp(1);
  configured(store_at, 1, 1)(nowhere);
  EXPECT_EQ(cudaFree(scratch), cudaErrorIllegalAddress);
  EXPECT_EQ(cudaDeviceSynchronize(), cudaErrorIllegalAddress);
  OK(cudaFreeHost(pinned));
  cudaGetLastError();
}

TEST(LostWork, refused_launch) {
  int* data = device_ramp(1);
  OK(cudaDeviceSynchronize());
  configured(store_at, 1, 1)(nowhere);
  std::thread([] { EXPECT_EQ(cudaDeviceSynchronize(), cudaErrorIllegalAddress); }).join();
  configured(add, 1, count)(data, 10);
  configured(add, 1, count)(data, 10);
  EXPECT_EQ(cudaDeviceSynchronize(), cudaErrorIllegalAddress);
  cudaGetLastError();
  expect_ramp(data, 1);
}

TEST(LostWork, cufft_plan) {
  constexpr int rows = 300, columns = 500;
  float* signal = nullptr;
  float2* spectrum = nullptr;
  OK(cudaMalloc(&signal, rows * columns * sizeof *signal));
  OK(cudaMalloc(&spectrum, rows * columns * sizeof *spectrum));
  const std::vector<float> ones(rows * columns, 1);
  float2 sum{};
  const auto transform = [&] {
    cufftHandle plan = 0;
    return cufftPlan2d(&plan, rows, columns, CUFFT_R2C) == CUFFT_SUCCESS &&
           cufftExecR2C(plan, signal, spectrum) == CUFFT_SUCCESS;
  };
  OK(cudaMemcpy(signal, ones.data(), ones.size() * sizeof *signal, cudaMemcpyHostToDevice));
  OK(cudaDeviceSynchronize());
  configured(store_at, 1, 1)(nowhere);
  transform();
  EXPECT_EQ(cudaDeviceSynchronize(), cudaErrorIllegalAddress);
  cudaGetLastError();
  EXPECT_TRUE(transform());
  OK(cudaMemcpy(&sum, spectrum, sizeof sum, cudaMemcpyDeviceToHost));
  EXPECT_LT(std::abs(sum.x - rows * columns), 1) << "the sum is " << sum.x;
}

}  // namespace
