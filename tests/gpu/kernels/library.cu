#include "../clock.cuh"
#include "library.hpp"
#include "narrow.cuh"
#include "ramps.cuh"

__device__ int device_table[count];

/// For one block. If it is given a bad address, it faults once all its writes have landed.
__global__ void scribble(unsigned char* data, size_t size, int* bad_address) {
  for (size_t i = threadIdx.x; i < size; i += blockDim.x) data[i] = scribbled;
  __threadfence_system();
  __syncthreads();
  if (bad_address != nullptr) *bad_address = 1;
}

__global__ void add_and_hang(int* data) {
  data[threadIdx.x] += 1;
  __threadfence_system();
  const unsigned long long start = nanoseconds();
  while (nanoseconds() - start < 10'000'000'000ULL) __nanosleep(1000);
}

__global__ void add_to_range(int* data, uint64_t begin, uint64_t end) {
  if (threadIdx.x >= begin && threadIdx.x < end) data[threadIdx.x] += 1;
}

const void* device_table_symbol() { return &device_table; }
