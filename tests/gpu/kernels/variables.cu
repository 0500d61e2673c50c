#include "ramps.cuh"
#include "variables.hpp"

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
Kernel<int*> launching_kernel() { return launch_child; }
#else
Kernel<int*> launching_kernel() { return nullptr; }
#endif

const void* tally_symbol() { return &tally; }
size_t size_of_square() { return sizeof(Square); }
