#include "stand_ins.hpp"

void cufftSwallowStandIn() {
  [[maybe_unused]] const volatile bool is_idle = cuCtxSynchronize() == CUDA_SUCCESS;
}

CUresult cufftPlanStandIn(CUdeviceptr table) { return cuMemsetD32Async(table, 7, 1, nullptr); }
