// The kernels that several programs have. nvcc takes three times as long over gtest.h as the host compiler
// does and can't precompile it, so nvcc sees only this directory. A program's kernels are one module: its .cu
// file includes the .cuh files that define those of these that it uses.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>

/// nvcc gives the instances of a template no external name, so a test gets those as pointers.
template <typename... Parameters>
using Kernel = void (*)(Parameters...);

/// Test data is a ramp, `count` ints that go up by one, which these kernels handle as one block.
constexpr int count = 256;
constexpr size_t bytes = count * sizeof(int);

/// Unmapped on the host too, so it faults even where the GPU can reach ordinary host memory.
inline int* const nowhere = reinterpret_cast<int*>(0x10000);

/// See meter.hpp.
struct Pieces {
  unsigned running, begun;
};

__global__ void fill(int* data, int first);
__global__ void add(int* data, int amount);
__global__ void copy_ramp(const int* from, int* to);
__global__ void store_at(int* address);

__global__ void spin(unsigned milliseconds);
__global__ void fetch(cudaTextureObject_t texture, int* result);
__global__ void recurse(int* result, int depth);
__global__ void bounded();
__global__ void hold_registers(volatile int* data);
