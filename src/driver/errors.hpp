#pragma once

#include <stdexcept>
#include <string>

#include "driver/api.hpp"

namespace unstick::driver {

/// A driver call that unstick made for itself has failed.
class Failure : public std::runtime_error {
 public:
  Failure(CUresult code, const std::string& what) : std::runtime_error(what), code_(code) {}
  CUresult code() const { return code_; }

 private:
  CUresult code_;
};

/// The sticky errors that a kernel can cause.
constexpr bool is_kernel_fault(CUresult result) {
  switch (result) {
    case CUDA_ERROR_ILLEGAL_ADDRESS:
    case CUDA_ERROR_LAUNCH_TIMEOUT:
    case CUDA_ERROR_ASSERT:
    case CUDA_ERROR_HARDWARE_STACK_ERROR:
    case CUDA_ERROR_ILLEGAL_INSTRUCTION:
    case CUDA_ERROR_MISALIGNED_ADDRESS:
    case CUDA_ERROR_INVALID_ADDRESS_SPACE:
    case CUDA_ERROR_INVALID_PC:
    case CUDA_ERROR_LAUNCH_FAILED:
    case CUDA_ERROR_TENSOR_MEMORY_LEAK:
      return true;
    default:
      return false;
  }
}

constexpr bool is_hardware_error(CUresult result) {
  return result == CUDA_ERROR_ECC_UNCORRECTABLE || result == CUDA_ERROR_NVLINK_UNCORRECTABLE ||
         result == CUDA_ERROR_CONTAINED;
}

/// The sticky errors that no kernel causes, and that a new instance must not hide.
constexpr bool is_beyond_recovery(CUresult result) {
  return is_hardware_error(result) || result == CUDA_ERROR_MPS_CLIENT_TERMINATED ||
         result == CUDA_ERROR_EXTERNAL_DEVICE;
}

constexpr bool is_sticky(CUresult result) { return is_kernel_fault(result) || is_beyond_recovery(result); }

/// "illegal memory access"
std::string error_in_words(CUresult result);

}  // namespace unstick::driver
