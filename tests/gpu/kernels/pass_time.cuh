#pragma once

#include "../clock.cuh"
#include "common.hpp"

/// For every thread of a block, which then lasts within a fifth of this time.
__device__ void pass_time(Pieces* pieces, unsigned microseconds = 1000) {
  if (threadIdx.x + threadIdx.y + threadIdx.z == 0) {
    if (atomicAdd(&pieces->running, 1) == 0) atomicAdd(&pieces->begun, 1);
    const unsigned thousandths = 800 + (blockIdx.x * 151 + blockIdx.y * 67 + blockIdx.z * 29) % 401;
    const unsigned long long end = nanoseconds() + 1ULL * microseconds * thousandths;
    while (nanoseconds() < end) __nanosleep(500);
    atomicSub(&pieces->running, 1);
  }
  __syncthreads();
}
