#pragma once

#include "common.hpp"

__global__ void advance_variables(int* result);
__global__ void advance_large_variable(int* result);
__global__ void combine_variables(int* result);
__global__ void add_through_shared(int* data, int offset);

/// As the runtime's calls take them. Only the file that defines a variable can name it.
const void* constants_symbol();
const void* table_symbol();
const void* tally_symbol();
