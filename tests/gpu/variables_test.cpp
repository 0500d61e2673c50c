// `__device__` variables keep their values and their addresses. This is built as machine code, as PTX alone,
// and as relocatable code, since the driver loads each in its own way.

#include "kernels/variables.hpp"
#include "driver.hpp"

namespace {

TEST(Variables, values) {
  int* counted = device_ramp(0);
  int* advanced = device_ramp(0);
  int* copied = device_ramp(0);
  int** end = nullptr;
  OK(cudaMallocHost(&end, sizeof *end));
  configured(store_end, 1, 1)(end);
  void* address = nullptr;
  OK(cudaGetSymbolAddress(&address, tally_symbol()));

  cudaStream_t stream = independent_stream();
  cudaGraph_t graph;
  cudaGraphExec_t executable;
  OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  configured(count_launch, 1, count, 0, stream)(counted);
  configured(advance_large, 1, count, 0, stream)(advanced);
  OK(cudaStreamEndCapture(stream, &graph));
  OK(cudaGraphInstantiate(&executable, graph));
  OK(cudaDeviceSynchronize());
  OK(cudaGraphLaunch(executable, stream));
  configured(fill_before, 1, count)(end, 300);

  disturb();
  OK(cudaGraphLaunch(executable, stream));
  OK(cudaStreamSynchronize(stream));
  configured(copy_last, 1, count)(copied);
  expect_ramps({{counted, 9}, {advanced, 40}, {copied, 300}});
  configured(fill_before, 1, count)(end, 400);
  configured(copy_last, 1, count)(copied);
  expect_ramp(copied, 400);
  void* later = nullptr;
  OK(cudaGetSymbolAddress(&later, tally_symbol()));
  EXPECT_EQ(later, address);
}

TEST(Variables, functions) {
  int* first = device_ramp(0);
  int* second = device_ramp(0);
  int* sides = device_ramp(0);
  Shape* shape = nullptr;
  OK(cudaMalloc(&shape, size_of_square()));
  configured(construct, 1, 1)(shape);
  configured(swap_operations, 1, 1)();

  disturb();
  configured(apply, 1, count)(first, 0);
  configured(apply, 1, count)(second, 1);
  configured(ask_sides, 1, count)(sides, shape);
  expect_ramps({{first, 25}, {second, 10}, {sides, 4}});
}

/// The buffer is large enough to be searched by a kernel.
TEST(Variables, stored_constant) {
  constexpr size_t words = 32 << 20;
  const int** places = nullptr;
  OK(cudaMalloc(&places, words * sizeof *places));
  configured(store_step, 1, 1)(places + words - 3);
  fault();
  EXPECT_EQ(cudaDeviceSynchronize(), cudaErrorIllegalAddress);
  OK(cudaDeviceReset());
  cudaGetLastError();
  expect_ramp(device_ramp(3), 3);
}

/// A green context declines recovery, but shares the primary one's variables as it does in plain CUDA.
TEST(Variables, green_context) {
  OK(cudaFree(nullptr));
  CUdevResource all, part;
  CUdevResourceDesc description;
  CUgreenCtx green;
  CUcontext context;
  CUstream stream;
  unsigned parts = 1;
  OK(DRIVER(cuDeviceGetDevResource)(0, &all, CU_DEV_RESOURCE_TYPE_SM));
  OK(DRIVER(cuDevSmResourceSplitByCount)(&part, &parts, &all, nullptr, 0, 8));
  OK(DRIVER(cuDevResourceGenerateDesc)(&description, &part, 1));
  OK(DRIVER(cuGreenCtxCreate)(&green, description, 0, CU_GREEN_CTX_DEFAULT_STREAM));
  OK(DRIVER(cuGreenCtxStreamCreate)(&stream, green, CU_STREAM_NON_BLOCKING, 0));
  OK(DRIVER(cuCtxFromGreenCtx)(&context, green));
  const auto count_on = [](cudaStream_t on) {
    int* result = pinned_ramp(0);
    int seen = 0;
    configured(count_launch, 1, count, 0, on)(result);
    OK(cudaGetLastError());
    OK(cudaStreamSynchronize(on));
    OK(cudaMemcpyFromSymbol(&seen, tally_symbol(), sizeof seen));
    std::printf("counted %d, and the variable is %d\n", result[0], seen);
  };
  OK(DRIVER(cuCtxPushCurrent)(context));
  count_on(nullptr);
  count_on(stream);
  OK(DRIVER(cuCtxPopCurrent)(&context));
  count_on(nullptr);
  count_on(stream);
}

TEST(Variables, device_launch) {
  const Kernel<int*> launch_child = launching_kernel();
  if (launch_child == nullptr) GTEST_SKIP() << "needs relocatable code";
  int* result = device_ramp(0);
  configured(launch_child, 1, 1)(result);
  expect_ramp(result, 8);
  disturb();
  configured(launch_child, 1, 1)(result);
  expect_ramp(result, 9);
}

}  // namespace
