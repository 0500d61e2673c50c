#pragma once

#include "common.hpp"

constexpr unsigned char scribbled = 0xFF;

__global__ void scribble(unsigned char* data, size_t size, int* bad_address);
__global__ void add_and_hang(int* data);
__global__ void add_to_range(int* data, uint64_t begin, uint64_t end);

/// As the runtime's calls take it. Only the file that defines a variable can name it.
const void* device_table_symbol();
