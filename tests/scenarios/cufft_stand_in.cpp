#include "stand_ins.hpp"

void swallow_in_cufft() { [[maybe_unused]] const volatile bool is_idle = cuCtxSynchronize() == CUDA_SUCCESS; }

CUresult plan_in_cufft(CUdeviceptr table) { return cuMemsetD32Async(table, 7, 1, nullptr); }

CUresult execute_in_cufft(CUdeviceptr output, CUstream stream) {
  return cuMemsetD32Async(output, 7, 1, stream);
}

CUresult plan_anew_in_cufft(CUdeviceptr* table) {
  const CUresult allocated = cuMemAlloc(table, sizeof(unsigned));
  return allocated != CUDA_SUCCESS ? allocated : cuMemsetD32Async(*table, 7, 1, nullptr);
}
