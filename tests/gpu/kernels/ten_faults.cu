#include <cassert>

#include "ramps.cuh"
#include "stack.cuh"
#include "ten_faults.hpp"

__global__ void trap() { __trap(); }
__global__ void require_positive(int value) { assert(value > 0); }
__global__ void count_at(int* address) { atomicAdd(address + blockIdx.x, 1); }

// What the next three do is undefined, so each ends in a trap in case this GPU lets it pass.

__global__ void misuse_barriers(unsigned lanes, unsigned threads) {
  __syncwarp(lanes);
  asm volatile("barrier.arrive 1, %0;" ::"r"(threads));
  __trap();
}

__global__ void call(void (*function)()) {
  function();
  __trap();
}

__global__ void overrun_shared(int index, int* result) {
  extern __shared__ volatile int shared[];
  *result = shared[index];
  __trap();
}
