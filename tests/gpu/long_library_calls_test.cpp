// Under --slice: CUB's kernels are compiled into the program and can be sliced, and cuBLAS's must stay whole.

#include <cublas_v2.h>

#include "kernels/long_library_calls.hpp"
#include "vectors.hpp"

namespace {

/// Each block waits for the sums of those before it. With 500 slow items for every thread that the GPU can
/// hold, the kernel lasts at least 400 ms, so it meets a shorter deadline only in slices.
TEST(LongLibraryCalls, cub_scan) {
  const int multiprocessors = device_attribute(cudaDevAttrMultiProcessorCount);
  const unsigned length =
      500 * multiprocessors * device_attribute(cudaDevAttrMaxThreadsPerMultiProcessor) + 1;
  auto* sums = static_cast<unsigned*>(workspace(length * sizeof(unsigned)));
  unsigned* first_wrong = upload(std::vector{length});
  size_t scratch_size = 0;
  OK(sum_slow_items(nullptr, scratch_size, sums, length));
  void* scratch = workspace(scratch_size);
  OK(sum_slow_items(scratch, scratch_size, sums, length));
  configured(find_first_wrong, multiprocessors, 1024)(sums, length, first_wrong);
  EXPECT_EQ(download(first_wrong, 1)[0], length);
  std::printf("%u items sum to %u\n", length, download(sums + length - 1, 1)[0]);
}

/// It runs twice, and must be reported once.
TEST(LongLibraryCalls, cublas_gemm) {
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
