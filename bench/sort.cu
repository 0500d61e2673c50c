// A sort whose kernels are short, but have more blocks than the GPU holds at once, so `--slice` can't know at
// first that they are short.

#include <cub/device/device_radix_sort.cuh>

#include "../tests/gpu/clock.cuh"
#include "harness.cuh"

constexpr int key_count = 1 << 25;

/// An odd multiplier permutes the numbers below a power of two, so the sorted keys are known.
__global__ void shuffle(int* keys) {
  for (unsigned i = blockIdx.x * blockDim.x + threadIdx.x; i < key_count; i += gridDim.x * blockDim.x)
    keys[i] = i * 2'654'435'761U % key_count;
}

namespace {

void sorts(const Numbers& numbers) {
  const bool is_cached = numbers[0] != 0;
  OK(setenv("CUDA_CACHE_DISABLE", is_cached ? "0" : "1", 1));
  constexpr size_t size = key_count * sizeof(int);
  int *keys = allocate(size), *sorted = allocate(size);
  size_t scratch_size = 0;
  OK(cub::DeviceRadixSort::SortKeys(nullptr, scratch_size, keys, sorted, key_count));
  int* scratch = allocate(scratch_size);
  shuffle<<<16, 256>>>(keys);  // One wave, so nothing is compiled before the timing.
  spin<<<1, 1>>>(300);         // An idle GPU lowers its clocks.
  OK(cudaDeviceSynchronize());
  const auto sort_and_wait = [&] {
    OK(cub::DeviceRadixSort::SortKeys(scratch, scratch_size, keys, sorted, key_count));
    OK(cudaDeviceSynchronize());
  };
  report("first", seconds_for(sort_and_wait));
  report("later", median_seconds(51, sort_and_wait));
  std::vector<int> seen(key_count);
  OK(cudaMemcpy(seen.data(), sorted, size, cudaMemcpyDeviceToHost));
  for (int i = 0; i < key_count; ++i) CHECK(seen[i] == i);
}

}  // namespace

int main(int argc, char** argv) { return run_workload(argc, argv, {{"sort", 1, "IS_CACHED", sorts}}); }
