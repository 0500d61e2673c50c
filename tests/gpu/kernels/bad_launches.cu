#include <utility>

#include "../clock.cuh"
#include "bad_launches.hpp"
#include "narrow.cuh"
#include "ramps.cuh"

template <int number>
__global__ void stage(int* data) {
  data[threadIdx.x] += number;
}

__global__ void do_nothing() {}

__global__ void use_shared(int* data) {
  __shared__ volatile int tile[count];
  tile[threadIdx.x] = data[threadIdx.x];
  __syncthreads();
  data[threadIdx.x] = tile[count - 1 - threadIdx.x];
}

/// Past the limit of 512 KiB a thread, so the driver refuses it without trying to find the memory.
__global__ void use_local(int* data) {
  volatile int frame[(520 << 10) / sizeof(int)];
  frame[data[0]] = 1;
  data[0] = frame[data[1]];
}

template <int... numbers>
Kernel<int*> stage_among(int number, std::integer_sequence<int, numbers...>) {
  const Kernel<int*> all[] = {stage<numbers>...};
  return all[number];
}

Kernel<int*> stage_kernel(int number) {
  return stage_among(number, std::make_integer_sequence<int, stage_count>());
}
