#pragma once

#include "common.hpp"

__global__ void do_nothing();
__global__ void use_shared(int* data);
__global__ void use_local(int* data);

constexpr int stage_count = 50;

/// The kernel `stage<number>`.
Kernel<int*> stage_kernel(int number);
