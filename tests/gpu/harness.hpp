// What the test programs share. main.cpp ends the process at the first failure, so no check returns after
// one. A program's standard output must not depend on whether anything disturbed it.
#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <vector>

#include "kernels/common.hpp"

/// For the runtime, the driver and the libraries, whose success is 0.
#define OK(call) EXPECT_PRED_FORMAT1(is_success, call)

testing::AssertionResult is_success(const char* call, cudaError_t result);
testing::AssertionResult is_success(const char* call, long long result);

/// GoogleTest shows errors by name through this.
void PrintTo(cudaError_t error, std::ostream* out);  // NOLINT(readability-identifier-naming)

/// While it lives, a failure in a helper also names the line that called the helper.
struct CalledFrom : testing::ScopedTrace {
  CalledFrom(const char* file, int line) : ScopedTrace(file, line, "called from here") {}
};

#ifndef __CUDACC__
// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared_bytes,
                                                cudaStream_t stream);
#endif

/// `configured(kernel, grid, block)(arguments)` makes the two calls that nvcc makes of
/// `kernel<<<grid, block>>>(arguments)`, so unstick sees the same launch, from the test's own frame.
template <typename... Parameters>
Kernel<Parameters...> configured(Kernel<Parameters...> kernel, dim3 grid, dim3 block, size_t shared_bytes = 0,
                                 cudaStream_t stream = nullptr) {
  if (__cudaPushCallConfiguration(grid, block, shared_bytes, stream) != 0)
    ADD_FAILURE() << "no launch was configured";
  return kernel;
}

/// For the runtime's calls that take a typed kernel only under nvcc.
template <typename... Parameters>
const void* untyped(Kernel<Parameters...> kernel) {
  return reinterpret_cast<const void*>(kernel);
}

int device_attribute(cudaDeviceAttr attribute);
cudaStream_t independent_stream();

std::vector<int> ramp(int first);
int* device_ramp(int first);
int* pinned_ramp(int first);

void expect_host_ramp(const int* data, int first, const char* file = __builtin_FILE(),
                      int line = __builtin_LINE());

/// One wait.
void expect_ramp(const int* data, int first, const char* file = __builtin_FILE(),
                 int line = __builtin_LINE());

struct Ramp {
  const int* data;
  int first;
};

/// One wait for ramps in device or pinned memory, since under drills each wait costs a switch.
void expect_ramps(const std::vector<Ramp>& ramps, const char* file = __builtin_FILE(),
                  int line = __builtin_LINE());

/// Causes an illegal access behind work that no wait has covered, and takes the error.
void fault_at_once();

/// Finishes the work queued so far, then faults.
void fault();

/// Whether the program was given --fault.
inline bool fault_wanted = false;

/// The point that a case's state must survive: a fault with --fault, else a wait for a drill to follow.
void disturb();
