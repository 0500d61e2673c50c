// Built with -arch=sm_90a, which also embeds PTX for plain compute_90. A sliced kernel must be made from the
// PTX of its own target.

#include "pieces.cuh"

__global__ void mark_blocks(Pieces* pieces, [[maybe_unused]] unsigned* marks) {
  pass_time(pieces);
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  if (threadIdx.x == 0) atomicAdd(&marks[blockIdx.x], 1);
#endif
}

namespace {

void sliced() {
  cudaDeviceProp device;
  OK(cudaGetDeviceProperties(&device, 0));
  int resident = 0;
  OK(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&resident, mark_blocks, count, 0));
  const unsigned blocks = 60 * resident * device.multiProcessorCount;
  const Meter meter;
  auto* marks = device_zeros<unsigned>(blocks);
  mark_blocks<<<blocks, count>>>(meter[0], marks);
  meter.expect_sliced();
  // A later GPU runs the plain PTX, which marks nothing.
  const unsigned expected = device.major == 9 ? 1 : 0;
  for (const unsigned each : download(marks, blocks)) EXPECT_EQ(each, expected);
  std::printf("%u blocks agree\n", blocks);
}

}  // namespace

int main(int argc, char** argv) { return run_case(argc, argv, {{"sliced", sliced}}); }
