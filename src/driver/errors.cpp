#include "driver/errors.hpp"

namespace unstick::driver {

std::string error_in_words(CUresult result) {
  switch (result) {
    case CUDA_ERROR_ILLEGAL_ADDRESS:
      return "illegal memory access";
    case CUDA_ERROR_LAUNCH_TIMEOUT:
      return "launch timeout";
    case CUDA_ERROR_ASSERT:
      return "failed device assert";
    case CUDA_ERROR_HARDWARE_STACK_ERROR:
      return "stack error";
    case CUDA_ERROR_ILLEGAL_INSTRUCTION:
      return "illegal instruction";
    case CUDA_ERROR_MISALIGNED_ADDRESS:
      return "misaligned memory access";
    case CUDA_ERROR_INVALID_ADDRESS_SPACE:
      return "access to the wrong address space";
    case CUDA_ERROR_INVALID_PC:
      return "bad program counter";
    case CUDA_ERROR_LAUNCH_FAILED:
      return "trap or failed launch";
    case CUDA_ERROR_TENSOR_MEMORY_LEAK:
      return "tensor memory left allocated";
    case CUDA_ERROR_MPS_CLIENT_TERMINATED:
      return "termination by the MPS server";
    case CUDA_ERROR_EXTERNAL_DEVICE:
      return "error of an external device";
    default:
      return is_hardware_error(result) ? "hardware error" : "driver failure";
  }
}

}  // namespace unstick::driver
