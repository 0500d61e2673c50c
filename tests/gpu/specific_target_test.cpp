// Its kernel is built with -arch=sm_90a, which also embeds PTX for plain compute_90. A sliced kernel must be
// made from the PTX of its own target.

#include "kernels/specific_target.hpp"
#include "meter.hpp"

namespace {

TEST(SpecificTarget, sliced) {
  cudaDeviceProp device;
  OK(cudaGetDeviceProperties(&device, 0));
  int resident = 0;
  OK(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&resident, mark_blocks, count, 0));
  const unsigned blocks = 60 * resident * device.multiProcessorCount;
  const Meter meter;
  auto* marks = device_zeros<unsigned>(blocks);
  configured(mark_blocks, blocks, count)(meter[0], marks);
  meter.expect_sliced();
  // A later GPU runs the plain PTX, which marks nothing.
  const unsigned expected = device.major == 9 ? 1 : 0;
  for (const unsigned each : download(marks, blocks)) EXPECT_EQ(each, expected);
  std::printf("%u blocks agree\n", blocks);
}

}  // namespace
