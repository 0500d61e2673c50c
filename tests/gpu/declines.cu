// State that can't be carried across a fault leaves the error sticky, until the device is reset.

#include "objects.cuh"

__device__ int launch_tally = 7;

__global__ void count_launch(int* result) {
  const int tally = ++launch_tally;
  for (int i = 0; i < count; ++i) result[i] = tally + i;
}

__global__ void fill_through_heap(int* result, int first) {
  auto* cell = static_cast<volatile int*>(malloc(sizeof(int)));
  if (cell == nullptr) return;
  *cell = first + threadIdx.x;
  result[threadIdx.x] = *cell;
}

namespace {

void use_variable(int* data) {
  count_launch<<<1, 1>>>(data);
  expect_ramp(data, 8);  // So the variable was in its initial state.
}

void use_heap(int* data) {
  fill_through_heap<<<1, count>>>(data, 30);
  expect_ramp(data, 30);
}

void use_graph(int* data) {
  cudaGraphExec_t executable;
  OK(cudaGraphInstantiate(&executable, capture_additions(data)));
  OK(cudaGraphLaunch(executable, nullptr));
  expect_ramp(data, 3);
}

void use_texture(int* data) {
  fetch<<<1, count>>>(texture_of(device_ramp(50)), data);
  expect_ramp(data, 50);
}

void use_stream_ordered(int*) {
  int* data = nullptr;
  OK(cudaMallocAsync(&data, bytes, nullptr));
  fill<<<1, count>>>(data, 60);
  expect_ramp(data, 60);
}

template <void (*use)(int*)>
void declined() {
  int* data = device_ramp(0);
  use(data);
  fault();
  add<<<1, count>>>(data, 1);
  EXPECT_EQ(cudaDeviceSynchronize(), cudaErrorIllegalAddress);
  EXPECT_EQ(cudaDeviceSynchronize(), cudaErrorIllegalAddress);

  OK(cudaDeviceReset());
  cudaGetLastError();
  use(device_ramp(0));
}

template <void (*use)(int*)>
void allowed() {
  int* kept = device_ramp(90);
  use(device_ramp(0));
  fault();
  expect_ramp(kept, 90);
  use(kept);
}

}  // namespace

int main(int argc, char** argv) {
  return run_case(argc, argv,
                  {{"variable", declined<use_variable>},
                   {"heap", declined<use_heap>},
                   {"graph", declined<use_graph>},
                   {"texture", declined<use_texture>},
                   {"stream_ordered", declined<use_stream_ordered>},
                   {"variable_allowed", allowed<use_variable>},
                   {"heap_allowed", allowed<use_heap>}});
}
