#include "declines.hpp"
#include "ramps.cuh"

__global__ void fill_through_heap(int* result, int first) {
  auto* cell = static_cast<volatile int*>(malloc(sizeof(int)));
  if (cell == nullptr) return;
  *cell = first + threadIdx.x;
  result[threadIdx.x] = *cell;
}
