#include "memory.hpp"
#include "ramps.cuh"

__global__ void gather_last(int* const* buffers, int* values) {
  values[blockIdx.x] = buffers[blockIdx.x][count - 1];
}

__global__ void number_buffers(const Buffer* buffers) {
  const Buffer buffer = buffers[blockIdx.x];
  for (size_t i = threadIdx.x; i < buffer.length; i += blockDim.x) buffer.data[i] = blockIdx.x + i;
}

__global__ void count_misnumbered(const Buffer* buffers, int* wrong) {
  const Buffer buffer = buffers[blockIdx.x];
  for (size_t i = threadIdx.x; i < buffer.length; i += blockDim.x) {
    if (buffer.data[i] != static_cast<int>(blockIdx.x + i)) atomicAdd(wrong, 1);
  }
}
