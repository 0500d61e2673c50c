// Thrust's tag objects and the strings of printf and assert are variables too.

#include <thrust/execution_policy.h>
#include <thrust/reduce.h>
#include <thrust/sort.h>

#include <cassert>

#include "harness.cuh"

/// A permutation of the ramp, since 37 and `count` have no common factor.
__global__ void shuffle(int* data, int first) { data[threadIdx.x] = first + threadIdx.x * 37 % count; }

__global__ void print_ends(const int* data) {
  assert(data[0] < data[count - 1]);
  printf("%s from %d to %d\n", "sorted", data[0], data[count - 1]);
}

namespace {

void sort_and_print(int* data, int first) {
  shuffle<<<1, count>>>(data, first);
  thrust::sort(thrust::device, data, data + count);
  EXPECT_EQ(thrust::reduce(thrust::device, data, data + count), count * first + count * (count - 1) / 2);
  print_ends<<<1, 1>>>(data);
  expect_ramp(data, first);
}

void thrust_and_strings() {
  int* data = device_ramp(0);
  sort_and_print(data, 10);
  disturb();
  sort_and_print(data, 20);
}

}  // namespace

int main(int argc, char** argv) { return run_case(argc, argv, {{"thrust_and_strings", thrust_and_strings}}); }
