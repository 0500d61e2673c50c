// One set of buffers, pinned memory, streams, events and a cuBLAS handle, kept through ten kinds of fault.

#include <cublas_v2.h>
#include <sys/mman.h>

#include <algorithm>
#include <cassert>
#include <functional>

#include "harness.cuh"
#include "stack.cuh"

__global__ void trap() { __trap(); }
__global__ void require_positive(int value) { assert(value > 0); }
__global__ void count_at(int* address) { atomicAdd(address + blockIdx.x, 1); }

// What the next three do is undefined, so each ends in a trap in case this GPU lets it pass.

__global__ void misuse_barriers(unsigned lanes, unsigned threads) {
  __syncwarp(lanes);
  asm volatile("barrier.arrive 1, %0;" ::"r"(threads));
  __trap();
}

__global__ void call(void (*function)()) {
  function();
  __trap();
}

__global__ void overrun_shared(int index, int* result) {
  extern __shared__ volatile int shared[];
  *result = shared[index];
  __trap();
}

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
    add<<<1, count, 0, compute>>>(counters, 1);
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
      EXPECT(pinned_sum[i] == rounds * square, "round %d, element %d: expected %d, saw %g", rounds, i,
             rounds * square, pinned_sum[i]);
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

void ten_faults() {
  Pipeline pipeline;
  const cudaStream_t stream = pipeline.compute;
  int* scratch = reinterpret_cast<int*>(pipeline.scratch);
  int* odd = reinterpret_cast<int*>(reinterpret_cast<char*>(scratch) + 1);
  // Some GPUs can read what malloc returns; none can read this.
  void* host = mmap(nullptr, matrix_bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  EXPECT(host != MAP_FAILED, "could not map %zu bytes", matrix_bytes);

  const std::vector any_sticky{cudaErrorIllegalAddress,      cudaErrorHardwareStackError,
                               cudaErrorIllegalInstruction,  cudaErrorMisalignedAddress,
                               cudaErrorInvalidAddressSpace, cudaErrorInvalidPc,
                               cudaErrorLaunchFailure};
  const Fault faults[] = {
      {"illegal address", {cudaErrorIllegalAddress}, [&] { store_at<<<1, 1, 0, stream>>>(nowhere); }},
      {"misaligned address", {cudaErrorMisalignedAddress}, [&] { store_at<<<1, 1, 0, stream>>>(odd); }},
      {"assert", {cudaErrorAssert}, [&] { require_positive<<<1, 1, 0, stream>>>(0); }},
      {"host pointer passed to cuBLAS",
       {cudaErrorIllegalAddress},
       [&] { pipeline.add_square(static_cast<float*>(host), pipeline.scratch); }},
      {"trap", any_sticky, [&] { trap<<<1, 1, 0, stream>>>(); }},
      {"illegal instruction", any_sticky, [&] { misuse_barriers<<<1, 32, 0, stream>>>(2, 33); }},
      {"bad program counter", any_sticky,
       [&] { call<<<1, 1, 0, stream>>>(reinterpret_cast<void (*)()>(nowhere)); }},
      {"stack overflow", any_sticky, [&] { recurse<<<1, 1, 0, stream>>>(scratch, 1 << 20); }},
      {"shared memory overrun", any_sticky, [&] { overrun_shared<<<1, 1, 4, stream>>>(1 << 20, scratch); }},
      {"illegal atomics in many blocks", any_sticky, [&] { count_at<<<1024, 256, 0, stream>>>(nowhere); }},
  };

  pipeline.run_round();
  for (const Fault& each : faults) {
    each.cause();
    OK(cudaGetLastError());
    const cudaError_t error = pipeline.wait();
    std::printf("%s: %s\n", each.name, cudaGetErrorName(error));
    EXPECT(std::count(each.accepted.begin(), each.accepted.end(), error) == 1, "%s: expected %s, saw %s",
           each.name, each.accepted.size() == 1 ? cudaGetErrorName(each.accepted[0]) : "a sticky error",
           cudaGetErrorName(error));
    cudaGetLastError();
    pipeline.run_round();
  }
  OK(cublasDestroy(pipeline.blas));
}

}  // namespace

int main(int argc, char** argv) { return run_case(argc, argv, {{"mixed", ten_faults}}); }
