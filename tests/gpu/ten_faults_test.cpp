// One set of buffers, pinned memory, streams, events and a cuBLAS handle, kept through ten kinds of fault.

#include <cublas_v2.h>
#include <sys/mman.h>

#include <algorithm>
#include <functional>

#include "harness.hpp"
#include "kernels/ten_faults.hpp"

namespace {

constexpr int side = 128;
constexpr size_t matrix_bytes = side * side * sizeof(float);

/// Everything is made once. Each round builds on what the earlier ones left in device memory.
struct Pipeline {
  Pipeline() {
    OK(cudaStreamCreate(&compute));
    OK(cudaStreamCreateWithFlags(&transfer, cudaStreamNonBlocking));
    OK(cudaEventCreate(&started));
    OK(cudaEventCreate(&computed));
    OK(cublasCreate(&blas));
    OK(cublasSetStream(blas, compute));
    OK(cudaMallocHost(&pinned_input, matrix_bytes));
    OK(cudaMallocHost(&pinned_sum, matrix_bytes));
    for (float** matrix : {&input, &sum, &scratch}) OK(cudaMalloc(matrix, matrix_bytes));
    for (int i = 0; i < side * side; ++i) pinned_input[i] = static_cast<float>(i % 7);
    OK(cudaMemcpy(input, pinned_input, matrix_bytes, cudaMemcpyHostToDevice));
    OK(cudaMemset(sum, 0, matrix_bytes));
  }

  void add_square(const float* matrix, float* total) const {
    const float one = 1;
    OK(cublasSgemm(blas, CUBLAS_OP_N, CUBLAS_OP_N, side, side, side, &one, matrix, side, matrix, side, &one,
                   total, side));
  }

  void run_round() {
    ++rounds;
    std::fill_n(pinned_sum, side * side, -1.0f);
    OK(cudaEventRecord(started, compute));
    add_square(input, sum);
    configured(add, 1, count, 0, compute)(counters, 1);
    OK(cudaEventRecord(computed, compute));
    OK(cudaStreamWaitEvent(transfer, computed));
    OK(cudaMemcpyAsync(pinned_sum, sum, matrix_bytes, cudaMemcpyDeviceToHost, transfer));
    OK(cudaStreamSynchronize(transfer));
    float elapsed = 0;
    OK(cudaEventElapsedTime(&elapsed, started, computed));
    expect_sum();
    expect_ramp(counters, rounds);
    OK(cudaDeviceSynchronize());
  }

  /// Small whole numbers, so the sums are exact.
  void expect_sum() const {
    for (int i = 0; i < side * side; ++i) {
      EXPECT_EQ(pinned_input[i], i % 7);
      int square = 0;
      for (int k = 0; k < side; ++k) square += (k * side + i % side) % 7 * ((i / side * side + k) % 7);
      EXPECT_EQ(pinned_sum[i], rounds * square) << "round " << rounds << ", element " << i;
    }
  }

  /// Takes each kind of wait in turn.
  cudaError_t wait() const {
    switch (rounds % 5) {
      case 0:
        return cudaDeviceSynchronize();
      case 1:
        return cudaStreamSynchronize(compute);
      case 2:
        OK(cudaEventRecord(computed, compute));
        return cudaEventSynchronize(computed);
      case 3:
        return cudaMemcpy(pinned_sum, sum, matrix_bytes, cudaMemcpyDeviceToHost);
      default:
        cudaError_t status = cudaErrorNotReady;
        while (status == cudaErrorNotReady) status = cudaStreamQuery(compute);
        return status;
    }
  }

  int rounds = 0;
  int* counters = device_ramp(0);
  cudaStream_t compute, transfer;
  cudaEvent_t started, computed;
  cublasHandle_t blas;
  float *pinned_input, *pinned_sum, *input, *sum, *scratch;
};

struct Fault {
  const char* name;
  std::vector<cudaError_t> accepted;
  std::function<void()> cause;
};

TEST(TenFaults, mixed) {
  Pipeline pipeline;
  const cudaStream_t stream = pipeline.compute;
  int* scratch = reinterpret_cast<int*>(pipeline.scratch);
  int* odd = reinterpret_cast<int*>(reinterpret_cast<char*>(scratch) + 1);
  // Some GPUs can read what malloc returns; none can read this.
  void* host = mmap(nullptr, matrix_bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  EXPECT_NE(host, MAP_FAILED) << "could not map " << matrix_bytes << " bytes";

  const std::vector any_sticky{cudaErrorIllegalAddress,      cudaErrorHardwareStackError,
                               cudaErrorIllegalInstruction,  cudaErrorMisalignedAddress,
                               cudaErrorInvalidAddressSpace, cudaErrorInvalidPc,
                               cudaErrorLaunchFailure};
  const Fault faults[] = {
      {"illegal address", {cudaErrorIllegalAddress}, [&] { configured(store_at, 1, 1, 0, stream)(nowhere); }},
      {"misaligned address",
       {cudaErrorMisalignedAddress},
       [&] { configured(store_at, 1, 1, 0, stream)(odd); }},
      {"assert", {cudaErrorAssert}, [&] { configured(require_positive, 1, 1, 0, stream)(0); }},
      {"host pointer passed to cuBLAS",
       {cudaErrorIllegalAddress},
       [&] { pipeline.add_square(static_cast<float*>(host), pipeline.scratch); }},
      {"trap", any_sticky, [&] { configured(trap, 1, 1, 0, stream)(); }},
      {"illegal instruction", any_sticky, [&] { configured(misuse_barriers, 1, 32, 0, stream)(2, 33); }},
      {"bad program counter", any_sticky,
       [&] { configured(call, 1, 1, 0, stream)(reinterpret_cast<void (*)()>(nowhere)); }},
      {"stack overflow", any_sticky, [&] { configured(recurse, 1, 1, 0, stream)(scratch, 1 << 20); }},
      {"shared memory overrun", any_sticky,
       [&] { configured(overrun_shared, 1, 1, 4, stream)(1 << 20, scratch); }},
      {"illegal atomics in many blocks", any_sticky,
       [&] { configured(count_at, 1024, 256, 0, stream)(nowhere); }},
  };

  pipeline.run_round();
  for (const Fault& each : faults) {
    each.cause();
    OK(cudaGetLastError());
    const cudaError_t error = pipeline.wait();
    std::printf("%s: %s\n", each.name, cudaGetErrorName(error));
    EXPECT_EQ(std::count(each.accepted.begin(), each.accepted.end(), error), 1)
        << each.name << " gave " << cudaGetErrorName(error);
    cudaGetLastError();
    pipeline.run_round();
  }
  OK(cublasDestroy(pipeline.blas));
}

}  // namespace
