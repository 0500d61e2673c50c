#include "../clock.cuh"
#include "deadlines.hpp"
#include "ramps.cuh"

/// Counts for 10 s. The count is never 0, which is kept for a kernel that was not ended.
__device__ void keep_counting(volatile unsigned* counter, bool is_counting_thread) {
  const unsigned long long start = nanoseconds();
  for (unsigned turns = 1; nanoseconds() - start < 10'000'000'000ULL; ++turns) {
    if (is_counting_thread) *counter = turns;
    __nanosleep(1000);
  }
}

__global__ void hang_everywhere(volatile unsigned* counter) {
  const bool is_first = blockIdx.x == 0 && threadIdx.x == 0;
  keep_counting(counter, is_first);
  if (is_first) *counter = 0;
}

__global__ void hang_at_barrier(volatile unsigned* counter) {
  if (threadIdx.x == 0) keep_counting(counter, blockIdx.x == 0);
  __syncthreads();
  if (blockIdx.x == 0 && threadIdx.x == count - 1) *counter = 0;
}
