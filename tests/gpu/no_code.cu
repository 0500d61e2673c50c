// Built with machine code for sm_75 and no PTX, so that any later GPU refuses its kernel.

#include <cstdio>

__global__ void for_turing() {}

int main() {
  int major = 0;
  if (cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, 0) != cudaSuccess) return 1;
  if (major == 7) {
    std::puts("skipped: needs a GPU that can't run code for sm_75");
    return 77;
  }
  for_turing<<<1, 1>>>();
  std::printf("the launch: %s\n", cudaGetErrorName(cudaGetLastError()));
  std::printf("the wait: %s\n", cudaGetErrorName(cudaDeviceSynchronize()));
  return 0;
}
