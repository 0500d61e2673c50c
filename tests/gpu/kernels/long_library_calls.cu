#include <thrust/iterator/counting_iterator.h>
#include <thrust/iterator/transform_iterator.h>

#include <cub/device/device_scan.cuh>

#include "../clock.cuh"
#include "long_library_calls.hpp"
#include "ramps.cuh"

__device__ unsigned item_at(unsigned index) { return index * 2'654'435'761U >> 7; }

struct SlowItem {
  __host__ __device__ unsigned operator()(unsigned index) const {
#ifdef __CUDA_ARCH__
    const unsigned long long end = nanoseconds() + 800'000;
    while (nanoseconds() < end) __nanosleep(1000);
    index = item_at(index);
#endif
    return index;
  }
};

__global__ void find_first_wrong(const unsigned* sums, unsigned length, unsigned* first_wrong) {
  for (unsigned i = blockIdx.x * blockDim.x + threadIdx.x; i < length; i += gridDim.x * blockDim.x) {
    if (sums[i] != (i == 0 ? 0 : sums[i - 1]) + item_at(i)) atomicMin(first_wrong, i);
  }
}

cudaError_t sum_slow_items(void* scratch, size_t& scratch_size, unsigned* sums, unsigned length) {
  const auto items = thrust::make_transform_iterator(thrust::counting_iterator<unsigned>(0), SlowItem());
  return cub::DeviceScan::InclusiveSum(scratch, scratch_size, items, sums, length);
}
