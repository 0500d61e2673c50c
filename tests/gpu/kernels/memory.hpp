#pragma once

#include "common.hpp"

struct Buffer {
  int* data;
  size_t length;
};

__global__ void gather_last(int* const* buffers, int* values);
__global__ void number_buffers(const Buffer* buffers);
__global__ void count_misnumbered(const Buffer* buffers, int* wrong);
