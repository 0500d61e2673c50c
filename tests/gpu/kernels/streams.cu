#include <cassert>

#include "../clock.cuh"
#include "ramps.cuh"
#include "streams.hpp"

/// The last block fails once the first has been counting for a while, if `fails`.
__global__ void keep_counting(volatile unsigned* counter, bool fails) {
  const unsigned long long start = nanoseconds();
  while (nanoseconds() - start < 3'000'000'000ULL) {
    if (blockIdx.x == 0) *counter = *counter + 1;
    assert(!fails || blockIdx.x == 0 || nanoseconds() - start < 50'000'000);
  }
}

__global__ void insist(bool holds) { assert(holds); }
