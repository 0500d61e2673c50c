#include "modules.hpp"
#include "ramps.cuh"
#include "stack.cuh"

__constant__ int constants[count];
__device__ int table[count];
__device__ int initialised = 40;

__device__ int tally = 7;
__device__ int largest_kept[(64 << 10) / sizeof(int)];
__device__ int too_large_to_keep[(1 << 20) / sizeof(int)];

__global__ void advance_variables(int* result) {
  int* last = largest_kept + sizeof(largest_kept) / sizeof(int) - count;
  result[threadIdx.x] = (last[threadIdx.x] += tally) + threadIdx.x;
  __syncthreads();
  if (threadIdx.x == 0) ++tally;
}

__global__ void advance_large_variable(int* result) {
  result[threadIdx.x] = (too_large_to_keep[threadIdx.x * 1024] += 5) + threadIdx.x;
}

__global__ void combine_variables(int* result) {
  result[threadIdx.x] = constants[0] + table[threadIdx.x] + initialised;
}

__global__ void add_through_shared(int* data, int offset) {
  extern __shared__ volatile int shared[];
  shared[offset + threadIdx.x] = data[threadIdx.x];
  data[threadIdx.x] = shared[offset + threadIdx.x] + 1;
}

const void* constants_symbol() { return &constants; }
const void* table_symbol() { return &table; }
const void* tally_symbol() { return &tally; }
