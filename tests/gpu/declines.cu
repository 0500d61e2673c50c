// State that can't be carried across a fault leaves the error sticky, until the device is reset.

#include "harness.cuh"

__device__ int launch_tally = 7;
__device__ int large_table[(1 << 20) / sizeof(int)];

__global__ void count_launch(int* result) {
  const int tally = ++launch_tally;
  for (int i = 0; i < count; ++i) result[i] = tally + i;
}

__global__ void advance_table(int* result) {
  result[threadIdx.x] = (large_table[threadIdx.x * 1024] += 20) + threadIdx.x;
}

__global__ void fill_through_heap(int* result, int first) {
  auto* cell = static_cast<volatile int*>(malloc(sizeof(int)));
  if (cell == nullptr) return;
  *cell = first + threadIdx.x;
  result[threadIdx.x] = *cell;
}

namespace {

// Each of these makes some state, and queues work that leaves a ramp if that state was new.

Ramp use_variable() {
  int* data = device_ramp(0);
  count_launch<<<1, 1>>>(data);
  return {data, 8};
}

Ramp use_large_variable() {
  int* data = device_ramp(0);
  advance_table<<<1, count>>>(data);
  return {data, 20};
}

Ramp use_heap() {
  int* data = device_ramp(0);
  fill_through_heap<<<1, count>>>(data, 30);
  return {data, 30};
}

Ramp use_ipc() {
  int* data = device_ramp(50);
  cudaIpcMemHandle_t handle;
  OK(cudaIpcGetMemHandle(&handle, data));
  return {data, 50};
}

/// Whether a good wait comes between the work and the fault.
enum class Work { finished, unfinished };

void fault_after(Ramp (*use)(), Work work) {
  const Ramp result = use();
  if (work == Work::finished) expect_ramps({result});
  fault_at_once();
}

template <Ramp (*use)(), Work work = Work::finished>
void declined() {
  int* data = device_ramp(0);
  fault_after(use, work);
  add<<<1, count>>>(data, 1);
  EXPECT_EQ(cudaDeviceSynchronize(), cudaErrorIllegalAddress);
  EXPECT_EQ(cudaDeviceSynchronize(), cudaErrorIllegalAddress);

  OK(cudaDeviceReset());
  cudaGetLastError();
  expect_ramps({use()});
}

template <Ramp (*use)(), Work work = Work::finished>
void allowed() {
  int* kept = device_ramp(90);
  OK(cudaDeviceSynchronize());
  fault_after(use, work);
  expect_ramps({{kept, 90}, use()});
}

}  // namespace

int main(int argc, char** argv) {
  return run_case(argc, argv,
                  {{"variable", declined<use_variable, Work::unfinished>},
                   {"large_variable", declined<use_large_variable>},
                   {"heap", declined<use_heap>},
                   {"ipc", declined<use_ipc>},
                   {"variable_allowed", allowed<use_variable, Work::unfinished>},
                   {"heap_allowed", allowed<use_heap>}});
}
