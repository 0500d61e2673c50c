#include "pass_time.cuh"
#include "ramps.cuh"
#include "specific_target.hpp"

__global__ void mark_blocks(Pieces* pieces, [[maybe_unused]] unsigned* marks) {
  pass_time(pieces);
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  if (threadIdx.x == 0) atomicAdd(&marks[blockIdx.x], 1);
#endif
}
