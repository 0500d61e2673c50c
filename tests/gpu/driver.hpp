// The driver's functions, reached through the runtime as PyTorch reaches them.
#pragma once

#include <cuda.h>

#include "harness.hpp"

/// The type comes from the name after cuda.h has given it its version; the lookup takes the bare name.
#define DRIVER(name) reinterpret_cast<decltype(&(name))>(driver_function(#name))

inline void* driver_function(const char* name) {
  void* function = nullptr;
  OK(cudaGetDriverEntryPointByVersion(name, &function, CUDA_VERSION, cudaEnableDefault));
  EXPECT_NE(function, nullptr) << "the driver has no " << name;
  return function;
}
