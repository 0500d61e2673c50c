// `__device__` variables keep their values and their addresses. This is built as machine code, as PTX alone,
// and as relocatable code, since the driver loads each in its own way.

#include "driver.cuh"

constexpr int large_count = 16 << 20;

__device__ int tally = 7;
__device__ int large[large_count];
__device__ int last[count];
__device__ int* to_tally = &tally;
__constant__ int steps[4] = {1, 2, 3, 4};

__global__ void count_launch(int* result) {
  __shared__ int seen;
  if (threadIdx.x == 0) seen = ++*to_tally;
  __syncthreads();
  result[threadIdx.x] = seen + threadIdx.x;
}

__global__ void advance_large(int* result) {
  result[threadIdx.x] = (large[large_count - 1 - threadIdx.x * 1024] += 20) + threadIdx.x;
}

__global__ void store_end(int** place) { *place = last + count; }
__global__ void fill_before(int* const* end, int first) { (*end - count)[threadIdx.x] = first + threadIdx.x; }
__global__ void copy_last(int* result) { result[threadIdx.x] = last[threadIdx.x]; }
__global__ void store_step(const int** place) { *place = &steps[2]; }

__device__ __noinline__ int doubled(int value) { return 2 * value; }
__device__ __noinline__ int squared(int value) { return value * value; }

using Operation = int (*)(int);
__device__ Operation operations[] = {doubled, squared};

__global__ void swap_operations() {
  const Operation first = operations[0];
  operations[0] = operations[1];
  operations[1] = first;
}

__global__ void apply(int* result, int which) { result[threadIdx.x] = operations[which](5) + threadIdx.x; }

struct Shape {
  __device__ virtual int sides() const { return 0; }
};

struct Square : Shape {
  __device__ int sides() const override { return 4; }
};

__global__ void construct(Shape* place) { new (place) Square; }
__global__ void ask_sides(int* result, const Shape* shape) {
  result[threadIdx.x] = shape->sides() + threadIdx.x;
}

#ifdef __CUDACC_RDC__
__global__ void launch_child(int* result) { count_launch<<<1, count>>>(result); }
#endif

namespace {

void values() {
  int* counted = device_ramp(0);
  int* advanced = device_ramp(0);
  int* copied = device_ramp(0);
  int** end = nullptr;
  OK(cudaMallocHost(&end, sizeof *end));
  store_end<<<1, 1>>>(end);
  void* address = nullptr;
  OK(cudaGetSymbolAddress(&address, tally));

  cudaStream_t stream = independent_stream();
  cudaGraph_t graph;
  cudaGraphExec_t executable;
  OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  count_launch<<<1, count, 0, stream>>>(counted);
  advance_large<<<1, count, 0, stream>>>(advanced);
  OK(cudaStreamEndCapture(stream, &graph));
  OK(cudaGraphInstantiate(&executable, graph));
  OK(cudaDeviceSynchronize());
  OK(cudaGraphLaunch(executable, stream));
  fill_before<<<1, count>>>(end, 300);

  disturb();
  OK(cudaGraphLaunch(executable, stream));
  OK(cudaStreamSynchronize(stream));
  copy_last<<<1, count>>>(copied);
  expect_ramps({{counted, 9}, {advanced, 40}, {copied, 300}});
  fill_before<<<1, count>>>(end, 400);
  copy_last<<<1, count>>>(copied);
  expect_ramp(copied, 400);
  void* later = nullptr;
  OK(cudaGetSymbolAddress(&later, tally));
  EXPECT_EQ(later == address, true);
}

void functions() {
  int* first = device_ramp(0);
  int* second = device_ramp(0);
  int* sides = device_ramp(0);
  Shape* shape = nullptr;
  OK(cudaMalloc(&shape, sizeof(Square)));
  construct<<<1, 1>>>(shape);
  swap_operations<<<1, 1>>>();

  disturb();
  apply<<<1, count>>>(first, 0);
  apply<<<1, count>>>(second, 1);
  ask_sides<<<1, count>>>(sides, shape);
  expect_ramps({{first, 25}, {second, 10}, {sides, 4}});
}

/// The buffer is large enough to be searched by a kernel.
void stored_constant() {
  constexpr size_t words = 32 << 20;
  const int** places = nullptr;
  OK(cudaMalloc(&places, words * sizeof *places));
  store_step<<<1, 1>>>(places + words - 3);
  fault();
  EXPECT_EQ(cudaDeviceSynchronize(), cudaErrorIllegalAddress);
  OK(cudaDeviceReset());
  cudaGetLastError();
  expect_ramp(device_ramp(3), 3);
}

/// A green context declines recovery, but shares the primary one's variables as it does in plain CUDA.
void green_context() {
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
    count_launch<<<1, count, 0, on>>>(result);
    OK(cudaGetLastError());
    OK(cudaStreamSynchronize(on));
    OK(cudaMemcpyFromSymbol(&seen, tally, sizeof seen));
    std::printf("counted %d, and the variable is %d\n", result[0], seen);
  };
  OK(DRIVER(cuCtxPushCurrent)(context));
  count_on(nullptr);
  count_on(stream);
  OK(DRIVER(cuCtxPopCurrent)(&context));
  count_on(nullptr);
  count_on(stream);
}

void device_launch() {
#ifdef __CUDACC_RDC__
  int* result = device_ramp(0);
  launch_child<<<1, 1>>>(result);
  expect_ramp(result, 8);
  disturb();
  launch_child<<<1, 1>>>(result);
  expect_ramp(result, 9);
#else
  skip("relocatable code");
#endif
}

}  // namespace

int main(int argc, char** argv) {
  return run_case(argc, argv,
                  {{"values", values},
                   {"functions", functions},
                   {"stored_constant", stored_constant},
                   {"green_context", green_context},
                   {"device_launch", device_launch}});
}
