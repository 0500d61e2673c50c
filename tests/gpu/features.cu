// Features that must work as they do in plain CUDA. Each case destroys the objects that it made.

#include <cublas_v2.h>
#include <cufft.h>

#include <cmath>
#include <numbers>

#include "objects.cuh"

__global__ void sample(cudaTextureObject_t texture, int* result) {
  const unsigned row = threadIdx.x / 16;
  result[threadIdx.x] = tex2D<int>(texture, threadIdx.x % 16, row);
}

namespace {

void launch_twice_and_destroy(cudaGraph_t graph) {
  cudaGraphExec_t executable;
  OK(cudaGraphInstantiate(&executable, graph));
  OK(cudaGraphLaunch(executable, nullptr));
  OK(cudaGraphLaunch(executable, nullptr));
  OK(cudaStreamSynchronize(nullptr));
  OK(cudaGraphExecDestroy(executable));
  OK(cudaGraphDestroy(graph));
}

void captured_graph() {
  int* data = device_ramp(0);
  launch_twice_and_destroy(capture_additions(data));
  expect_ramp(data, 6);
}

void built_graph() {
  int* data = device_ramp(0);
  int* copy = device_ramp(0);
  int amount = 5;
  void* arguments[] = {&data, &amount};
  cudaKernelNodeParams launch{};
  launch.func = reinterpret_cast<void*>(add);
  launch.gridDim = dim3(1);
  launch.blockDim = dim3(count);
  launch.kernelParams = arguments;

  cudaGraph_t graph;
  cudaGraphNode_t added, copied;
  OK(cudaGraphCreate(&graph, 0));
  OK(cudaGraphAddKernelNode(&added, graph, nullptr, 0, &launch));
  OK(cudaGraphAddMemcpyNode1D(&copied, graph, &added, 1, copy, data, bytes, cudaMemcpyDeviceToDevice));
  cudaKernelNodeParams stored{};
  OK(cudaGraphKernelNodeGetParams(added, &stored));
  EXPECT(stored.func == launch.func, "the node's kernel: expected %p, saw %p", launch.func, stored.func);
  launch_twice_and_destroy(graph);
  expect_ramp(copy, 10);
}

void textures() {
  int* result = device_ramp(0);
  const cudaTextureObject_t linear = texture_of(device_ramp(50));
  fetch<<<1, count>>>(linear, result);
  expect_ramp(result, 50);
  OK(cudaDestroyTextureObject(linear));

  constexpr size_t row_bytes = 16 * sizeof(int);
  const cudaChannelFormatDesc format = cudaCreateChannelDesc<int>();
  cudaResourceDesc resource{};
  resource.resType = cudaResourceTypeArray;
  cudaArray_t& array = resource.res.array.array;
  OK(cudaMallocArray(&array, &format, 16, 16));
  OK(cudaMemcpy2DToArray(array, 0, 0, ramp(70).data(), row_bytes, row_bytes, 16, cudaMemcpyHostToDevice));
  const cudaTextureObject_t square = texture_of(resource);
  sample<<<1, count>>>(square, result);
  expect_ramp(result, 70);
  OK(cudaDestroyTextureObject(square));
  OK(cudaFreeArray(array));
}

void stream_ordered() {
  int* result = device_ramp(0);
  int* temporary = nullptr;
  cudaStream_t stream;
  OK(cudaStreamCreate(&stream));
  OK(cudaMallocAsync(&temporary, bytes, stream));
  fill<<<1, count, 0, stream>>>(temporary, 80);
  OK(cudaMemcpyAsync(result, temporary, bytes, cudaMemcpyDeviceToDevice, stream));
  OK(cudaFreeAsync(temporary, stream));
  expect_ramp(result, 80);
  OK(cudaStreamDestroy(stream));
}

void host_function() {
  const cudaHostFn_t double_first = [](void* data) {
    int* values = static_cast<int*>(data);
    const int first = values[0];
    for (int i = 0; i < count; ++i) values[i] += first;
  };
  int* data = device_ramp(45);
  int* pinned = nullptr;
  OK(cudaMallocHost(&pinned, bytes));
  OK(cudaMemcpyAsync(pinned, data, bytes, cudaMemcpyDeviceToHost));
  OK(cudaLaunchHostFunc(nullptr, double_first, pinned));
  OK(cudaMemcpyAsync(data, pinned, bytes, cudaMemcpyHostToDevice));
  expect_ramp(data, 90);
  OK(cudaFreeHost(pinned));
}

template <typename T>
T* upload(const std::vector<T>& values) {
  T* data = nullptr;
  OK(cudaMalloc(&data, values.size() * sizeof(T)));
  OK(cudaMemcpy(data, values.data(), values.size() * sizeof(T), cudaMemcpyHostToDevice));
  return data;
}

void cublas() {
  constexpr int side = 64;
  const float one = 1, zero = 0;
  float* twos = upload(std::vector<float>(side * side, 2));
  float* product = upload(std::vector<float>(side * side));
  float sum = 0;
  cublasHandle_t handle;
  OK(cublasCreate(&handle));
  OK(cublasSgemm(handle, CUBLAS_OP_N, CUBLAS_OP_N, side, side, side, &one, twos, side, twos, side, &zero,
                 product, side));
  OK(cublasSasum(handle, side * side, product, 1, &sum));
  OK(cublasDestroy(handle));
  std::printf("sum of the product: %a\n", sum);
  EXPECT_EQ(sum, 4 * side * side * side);
}

void cufft() {
  constexpr int frequency = 5;
  std::vector<cufftComplex> values(count);
  for (int i = 0; i < count; ++i) {
    const double angle = 2 * std::numbers::pi * frequency * i / count;
    values[i] = {static_cast<float>(std::cos(angle)), static_cast<float>(std::sin(angle))};
  }
  cufftComplex* data = upload(values);
  cufftHandle plan;
  OK(cufftPlan1d(&plan, count, CUFFT_C2C, 1));
  OK(cufftExecC2C(plan, data, data, CUFFT_FORWARD));
  OK(cudaMemcpy(values.data(), data, count * sizeof(cufftComplex), cudaMemcpyDeviceToHost));
  OK(cufftDestroy(plan));
  std::printf("peak of the spectrum: %a\n", values[frequency].x);
  for (int i = 0; i < count; ++i) {
    const int expected = i == frequency ? count : 0;
    const double seen = std::hypot(values[i].x, values[i].y);
    EXPECT(std::abs(seen - expected) < 0.01, "frequency %d: expected %d, saw %g", i, expected, seen);
  }
}

void use_objects() {
  for (const auto use : {captured_graph, built_graph, textures, stream_ordered, host_function}) use();
}

void first_used_late() {
  disturb();
  use_objects();
  cublas();
  cufft();
}

void destroyed_in_time() {
  use_objects();
  disturb();
  use_objects();
}

}  // namespace

int main(int argc, char** argv) {
  return run_case(argc, argv,
                  {{"captured_graph", captured_graph},
                   {"built_graph", built_graph},
                   {"textures", textures},
                   {"stream_ordered", stream_ordered},
                   {"host_function", host_function},
                   {"cublas", cublas},
                   {"cufft", cufft},
                   {"first_used_late", first_used_late},
                   {"destroyed_in_time", destroyed_in_time}});
}
