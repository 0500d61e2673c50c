#pragma once

#include "common.hpp"

__global__ void trap();
__global__ void require_positive(int value);
__global__ void count_at(int* address);
__global__ void misuse_barriers(unsigned lanes, unsigned threads);
__global__ void call(void (*function)());
__global__ void overrun_shared(int index, int* result);
