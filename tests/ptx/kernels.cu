// Compiled to PTX and never run. The passes must refuse the kernels named refused_*, and no others.
#include <cassert>
#include <cstdio>

__device__ int counter;
__device__ int table[4] = {1, 2, 3, 4};
__device__ int* pointer = &table[2];
__managed__ int managed;
__constant__ float weights[8];
__constant__ int* constant_pointer = &counter;

__device__ __noinline__ unsigned place() { return blockIdx.y * gridDim.x + blockIdx.x; }

__device__ __noinline__ unsigned descend(unsigned depth) {
  return depth < 2 ? blockIdx.z : descend(depth - 1) * descend(depth - 2) + place();
}

template <class T, int step>
__global__ void strided(T* out, int count) {
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += step * gridDim.x * blockDim.x)
    out[i] += 1;
}
template __global__ void strided<float, 1>(float*, int);
template __global__ void strided<char, 4>(char*, int);

extern "C" {

__global__ void no_parameters() { atomicAdd(&counter, blockIdx.x); }

__global__ void assembly(unsigned* out) {
  unsigned short narrow;
  asm("mov.u16 %0,%%ctaid.y;" : "=h"(narrow));
  asm("{.reg.b32 a,b,c,counter; mov.v4.u32 {a,b,c,counter},%%nctaid; add.u32 %0,c,counter;}" : "=r"(out[0]));
  out[1] = narrow + counter;
}

__global__ void calls(unsigned* out) {
  extern __shared__ unsigned tile[];
  tile[threadIdx.x] = place();
  __syncthreads();
  *out = descend(tile[0]);
}

__global__ void __cluster_dims__(2, 2, 1) clustered(unsigned* out) {
  unsigned index = 0, count = 0, rank = 0;
  asm("mov.u32 %0, %%clusterid.x; mov.u32 %1, %%nclusterid.y; mov.u32 %2, %%cluster_ctarank;"
      : "=r"(index), "=r"(count), "=r"(rank));
  out[place()] = index + count + rank;
}

__global__ void variables(float* out) {
  static int launches;
  out[blockIdx.x] = weights[threadIdx.x] + table[3] + *pointer + *constant_pointer + ++managed + ++launches;
}

__global__ void system_calls(float** out) {
  assert(blockIdx.x < gridDim.x - 1);
  printf("block %u: %f\n", blockIdx.x, sinf(**out));
  free(*out);
  *out = static_cast<float*>(malloc(4));
}

__global__ void __launch_bounds__(128, 2) bounded(volatile float* data) {
  float held[48];
#pragma unroll
  for (int i = 0; i < 48; ++i) held[i] = data[blockIdx.x + i];
#pragma unroll
  for (int i = 0; i < 48; ++i) data[i] = held[47 - i];
}

__global__ void __maxnreg__(200) capped(unsigned* out) { *out = blockIdx.x; }

__global__ void refused_call(void (*function)()) { function(); }

__global__ void refused_address(unsigned (**out)()) { *out = place; }

__global__ void refused_constant(const float** out) { *out = weights; }

#ifdef __CUDACC_RDC__
extern __device__ int foreign_variable;
extern __constant__ int foreign_constant[2];
__device__ void foreign_function();

__global__ void foreign_variables() { foreign_variable = foreign_constant[blockIdx.x]; }

__global__ void refused_foreign_call() { foreign_function(); }

__global__ void refused_launch() { no_parameters<<<1, 1>>>(); }
#endif
}
