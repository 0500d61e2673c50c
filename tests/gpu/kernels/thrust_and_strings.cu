#include <thrust/execution_policy.h>
#include <thrust/reduce.h>
#include <thrust/sort.h>

#include <cassert>
#include <cstdio>

#include "ramps.cuh"
#include "thrust_and_strings.hpp"

/// A permutation of the ramp, since 37 and `count` have no common factor.
__global__ void shuffle(int* data, int first) { data[threadIdx.x] = first + threadIdx.x * 37 % count; }

__global__ void print_ends(const int* data) {
  assert(data[0] < data[count - 1]);
  printf("%s from %d to %d\n", "sorted", data[0], data[count - 1]);
}

void sort_with_thrust(int* data) { thrust::sort(thrust::device, data, data + count); }
int sum_with_thrust(int* data) { return thrust::reduce(thrust::device, data, data + count); }
