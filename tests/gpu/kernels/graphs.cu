#include "fetch.cuh"
#include "graphs.hpp"
#include "ramps.cuh"

__global__ void add_each(int* data, const int* amounts) { data[threadIdx.x] += amounts[threadIdx.x]; }

__global__ void add_cluster_size(int* data) {
  unsigned size = 1;
#if __CUDA_ARCH__ >= 900
  asm("mov.u32 %0, %%cluster_nctarank;" : "=r"(size));
#endif
  if (blockIdx.x == 0) data[threadIdx.x] += size;
}

/// Goes on until the ramp starts at a multiple of `period`.
__global__ void step(int* data, int period, cudaGraphConditionalHandle loop) {
  const int value = ++data[threadIdx.x];
  if (threadIdx.x == 0) cudaGraphSetConditional(loop, value % period != 0);
}
