// Launches that fault or are refused, for what the report says of them. What only the program can know, such
// as a line or an address, it announces: see reports.py.

#include <cublas_v2.h>

#include "harness.hpp"
#include "kernels/bad_launches.hpp"

namespace {

void announce_next_line(const char* function = __builtin_FUNCTION(), int line = __builtin_LINE()) {
  std::printf(R"(announced: {"launches": [{"launched_from": {"function": "%s", "file": "%s", "line": %d}}]})"
              "\n",
              function, "bad_launches_test.cpp", line + 1);
}

void announce_evidence(int parameter, const void* address, const char* memory) {
  std::printf(
      R"(announced: {"launches": [{"evidence": [{"parameter": %d, "address": "%p", "memory": "%s"}]}]})"
      "\n",
      parameter, address, memory);
}

void expect_fault() {
  OK(cudaGetLastError());
  EXPECT_EQ(cudaDeviceSynchronize(), cudaErrorIllegalAddress);
  cudaGetLastError();
}

bool gpu_reaches_host_memory() { return device_attribute(cudaDevAttrPageableMemoryAccess) != 0; }

void launch_stages(int* data, int begin, int end) {
  for (int number = begin; number < end; ++number) configured(stage_kernel(number), 1, count)(data);
}

TEST(BadLaunches, one_of_fifty) {
  constexpr int bad = 31, behind = stage_count - bad - 1;
  int* data = device_ramp(0);
  // Loading a kernel on its first use would empty the queue.
  launch_stages(data, 0, stage_count);
  configured(fill, 1, count)(data, 0);
  OK(cudaDeviceSynchronize());

  configured(spin, 1, 1)(100);
  launch_stages(data, 0, bad);
  announce_next_line();
  configured(stage_kernel(bad), 1, count)(nowhere);
  launch_stages(data, bad + 1, stage_count);
  std::printf("announced: {\"launches\": [{\"queued_behind\": %d}]}\n", behind);
  expect_fault();
  expect_ramp(data, bad * (bad - 1) / 2);
}

TEST(BadLaunches, in_cublas) {
  constexpr int n = 64;
  constexpr cublasOperation_t as_is = CUBLAS_OP_N;
  const float one = 1, zero = 0;
  const std::vector<float> on_host(n * n);
  const float* bad = gpu_reaches_host_memory() ? reinterpret_cast<float*>(nowhere) : on_host.data();
  float *good = nullptr, *product = nullptr;
  cublasHandle_t handle;
  OK(cudaMalloc(&good, n * n * sizeof(float)));
  OK(cudaMalloc(&product, n * n * sizeof(float)));
  OK(cublasCreate(&handle));
  OK(cublasSgemm(handle, as_is, as_is, n, n, n, &one, good, n, good, n, &zero, product, n));
  OK(cudaDeviceSynchronize());

  announce_next_line();
  OK(cublasSgemm(handle, as_is, as_is, n, n, n, &one, bad, n, good, n, &zero, product, n));
  expect_fault();
}

TEST(BadLaunches, freed_pointer) {
  const int* data = device_ramp(0);
  int* freed = nullptr;
  size_t available = 0, total = 0;
  OK(cudaMalloc(&freed, 64 << 20));
  configured(copy_ramp, 1, count)(data, freed);
  OK(cudaDeviceSynchronize());
  OK(cudaFree(freed));
  OK(cudaMemGetInfo(&available, &total));  // Or the memory would stay mapped for a moment.

  announce_evidence(1, freed + count, "freed");
  configured(copy_ramp, 1, count)(data, freed + count);
  expect_fault();
}

TEST(BadLaunches, host_pointer) {
  if (gpu_reaches_host_memory()) GTEST_SKIP() << "needs a GPU that can't reach pageable memory";
  int* data = device_ramp(0);
  const std::vector<int> on_host = ramp(0);
  OK(cudaDeviceSynchronize());

  announce_evidence(0, on_host.data(), "host");
  configured(copy_ramp, 1, count)(on_host.data(), data);
  expect_fault();
}

/// Makes a launch that is too large, goes on without checking, and only at the end prints its error.
/// With SAID_TO_FIT in the environment, that size must be accepted and the next one is the one too large.
template <typename Launch>
void provoke(unsigned too_large, const Launch& launch) {
  int* data = device_ramp(0);
  if (const char* said_to_fit = std::getenv("SAID_TO_FIT")) {
    const unsigned fits = std::atoi(said_to_fit);
    launch(fits, data);
    OK(cudaGetLastError());
    too_large = fits + 1;
  }
  launch(too_large, data);
  configured(fill, 1, count)(data, 5);
  OK(cudaDeviceSynchronize());
  const cudaError_t error = cudaGetLastError();
  EXPECT_NE(error, cudaSuccess) << "a launch of size " << too_large << " was accepted";
  std::printf("size %u: %s\n", too_large, cudaGetErrorName(error));
  expect_ramp(data, 5);
}

TEST(BadLaunches, registers) {
  provoke(1024, [](unsigned threads, int* data) { configured(hold_registers, 1, threads)(data); });
}

TEST(BadLaunches, block_size) {
  provoke(2048, [](unsigned threads, int*) { configured(do_nothing, 1, threads)(); });
}

TEST(BadLaunches, block_depth) {
  provoke(65, [](unsigned depth, int*) { configured(do_nothing, 1, dim3(1, 1, depth))(); });
}

TEST(BadLaunches, grid_height) {
  provoke(65'536, [](unsigned height, int*) { configured(do_nothing, dim3(1, height), 1)(); });
}

TEST(BadLaunches, launch_bounds) {
  provoke(256, [](unsigned threads, int*) { configured(bounded, 1, threads)(); });
}

void launch_with_shared(unsigned size, int* data) { configured(use_shared, 1, count, size)(data); }

/// Too much only with the static part.
TEST(BadLaunches, shared_memory) { provoke(48 << 10, launch_with_shared); }

TEST(BadLaunches, shared_memory_opted_in) {
  const int most = device_attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin);
  OK(cudaFuncSetAttribute(untyped(use_shared), cudaFuncAttributeMaxDynamicSharedMemorySize, most - bytes));
  provoke(most, launch_with_shared);
}

TEST(BadLaunches, cooperative_grid) {
  provoke(100'000,
          [](unsigned blocks, int*) { cudaLaunchCooperativeKernel(do_nothing, blocks, count, nullptr); });
}

TEST(BadLaunches, local_memory) {
  provoke(1, [](unsigned threads, int* data) { configured(use_local, 1, threads)(data); });
}

}  // namespace
