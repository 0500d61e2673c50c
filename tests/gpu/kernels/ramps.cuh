#pragma once

#include "common.hpp"

__global__ void fill(int* data, int first) { data[threadIdx.x] = first + threadIdx.x; }
__global__ void add(int* data, int amount) { data[threadIdx.x] += amount; }
__global__ void copy_ramp(const int* from, int* to) { to[threadIdx.x] = from[threadIdx.x]; }
__global__ void store_at(int* address) { *address = 1; }
