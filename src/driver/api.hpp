#pragma once

// With these, cuda.h declares every exported symbol under its exact name: all versions, and both
// default-stream variants. So `cuMemAlloc` is the 32-bit original here, and `cuMemAlloc_v2` today's.
#define __CUDA_API_VERSION_INTERNAL      // NOLINT(bugprone-reserved-identifier)
#define __CUDA_API_VERSION_INTERNAL_ODR  // NOLINT(bugprone-reserved-identifier)
#include <cuda.h>

#include <cstdint>

#include "driver/since_cuda_12_8.hpp"
#include "driver/since_cuda_13_0.hpp"
#include "support/bytes.hpp"

namespace unstick {

/// Host and device share one address space; this is an address in it, as the API spells it.
inline CUdeviceptr address_of(const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); }

}  // namespace unstick
