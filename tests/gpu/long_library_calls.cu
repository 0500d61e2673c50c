// Under --slice: CUB's kernels are compiled into the program and can be sliced, and cuBLAS's must stay whole.

#include <cublas_v2.h>
#include <thrust/iterator/counting_iterator.h>
#include <thrust/iterator/transform_iterator.h>

#include <cub/device/device_scan.cuh>

#include "clock.cuh"
#include "vectors.cuh"

__device__ unsigned item_at(unsigned index) { return index * 2'654'435'761U >> 7; }

struct SlowItem {
  __host__ __device__ unsigned operator()(unsigned index) const {
#ifdef __CUDA_ARCH__
    const unsigned long long end = nanoseconds() + 800'000;
    while (nanoseconds() < end) __nanosleep(1000);
    index = item_at(index);
#endif
    return index;
  }
};

__global__ void find_first_wrong(const unsigned* sums, unsigned length, unsigned* first_wrong) {
  for (unsigned i = blockIdx.x * blockDim.x + threadIdx.x; i < length; i += gridDim.x * blockDim.x) {
    if (sums[i] != (i == 0 ? 0 : sums[i - 1]) + item_at(i)) atomicMin(first_wrong, i);
  }
}

namespace {

/// Each block waits for the sums of those before it. With 500 slow items for every thread that the GPU can
/// hold, the kernel lasts at least 400 ms, so it meets a shorter deadline only in slices.
void cub_scan() {
  const int multiprocessors = device_attribute(cudaDevAttrMultiProcessorCount);
  const unsigned length =
      500 * multiprocessors * device_attribute(cudaDevAttrMaxThreadsPerMultiProcessor) + 1;
  const auto items = thrust::make_transform_iterator(thrust::counting_iterator<unsigned>(0), SlowItem());
  auto* sums = static_cast<unsigned*>(workspace(length * sizeof(unsigned)));
  unsigned* first_wrong = upload(std::vector{length});
  size_t scratch_size = 0;
  OK(cub::DeviceScan::InclusiveSum(nullptr, scratch_size, items, sums, length));
  void* scratch = workspace(scratch_size);
  OK(cub::DeviceScan::InclusiveSum(scratch, scratch_size, items, sums, length));
  find_first_wrong<<<multiprocessors, 1024>>>(sums, length, first_wrong);
  EXPECT_EQ(download(first_wrong, 1)[0], length);
  std::printf("%u items sum to %u\n", length, download(sums + length - 1, 1)[0]);
}

/// It runs twice, and must be reported once.
void cublas_gemm() {
  constexpr int n = 12'288;
  constexpr size_t area = size_t{n} * n;
  constexpr cublasOperation_t as_is = CUBLAS_OP_N;
  const float one = 1, zero = 0;
  auto* factor = static_cast<float*>(workspace(area * sizeof(float)));
  auto* product = static_cast<float*>(workspace(area * sizeof(float)));
  OK(cudaMemset(factor, 0x3c, area * sizeof(float)));
  const float entry = download(factor, 1)[0];
  cublasHandle_t handle;
  OK(cublasCreate(&handle));
  for (int round = 0; round < 2; ++round) {
    OK(cublasSgemm(handle, as_is, as_is, n, n, n, &one, factor, n, factor, n, &zero, product, n));
    expect_all(product + round * (area - n), n, n * entry * entry);
  }
  OK(cublasDestroy(handle));
}

}  // namespace

int main(int argc, char** argv) {
  return run_case(argc, argv, {{"cub_scan", cub_scan}, {"cublas_gemm", cublas_gemm}});
}
