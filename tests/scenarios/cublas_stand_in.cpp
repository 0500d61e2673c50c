#include <pthread.h>

#include "stand_ins.hpp"

CUresult dot_in_cublas(CUevent workspace, CUdeviceptr word, unsigned* result) {
  static pthread_mutex_t of_handle = PTHREAD_MUTEX_INITIALIZER;
  pthread_mutex_lock(&of_handle);
  const CUresult polled = cuEventQuery(workspace);
  if (polled != CUDA_SUCCESS && polled != CUDA_ERROR_NOT_READY) return CUDA_ERROR_ILLEGAL_STATE;
  if (const CUresult copied = cuMemcpyDtoH(result, word, sizeof *result); copied != CUDA_SUCCESS)
    return copied;
  if (cuEventRecord(workspace, nullptr) != CUDA_SUCCESS) return CUDA_ERROR_ILLEGAL_STATE;
  pthread_mutex_unlock(&of_handle);
  return CUDA_SUCCESS;
}

void start_cublas() {
  const CUuuid id{};
  const void* table = nullptr;
  cuGetExportTable(&table, &id);
}
