#pragma once

/// Returns `depth`, using a little over 256 bytes of stack a level. The compiler can't size that stack.
__device__ __noinline__ int descend(int depth) {
  volatile int frame[64];
  frame[depth % 64] = 1;
  if (depth == 0) return 0;
  const int below = descend(depth - 1);
  return below + frame[depth % 64];
}

__global__ void recurse(int* result, int depth) { result[threadIdx.x] = descend(depth) + threadIdx.x; }
