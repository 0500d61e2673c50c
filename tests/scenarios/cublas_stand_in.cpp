#include "stand_ins.hpp"

CUresult dot_in_cublas(CUevent workspace, CUdeviceptr word, unsigned* result) {
  const CUresult polled = cuEventQuery(workspace);
  if (polled != CUDA_SUCCESS && polled != CUDA_ERROR_NOT_READY) return CUDA_ERROR_ILLEGAL_STATE;
  if (cuEventRecord(workspace, nullptr) != CUDA_SUCCESS) return CUDA_ERROR_ILLEGAL_STATE;
  return cuMemcpyDtoH(result, word, sizeof *result);
}
