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

CUresult generate_in_curand(CUdeviceptr* table) {
  if (*table != 0) return CUDA_SUCCESS;
  CUdeviceptr made = 0;
  const CUresult result = cuMemAlloc(&made, sizeof(unsigned)) == CUDA_SUCCESS
                              ? cuMemsetD32Async(made, 7, 1, nullptr)
                              : CUDA_ERROR_OUT_OF_MEMORY;
  if (result == CUDA_SUCCESS) *table = made;
  return result;
}
