#include <cub/device/device_scan.cuh>

cudaError_t scan(void* scratch, size_t& scratch_size, const int* in, int* out, int count) {
  return cub::DeviceScan::InclusiveSum(scratch, scratch_size, in, out, count);
}
