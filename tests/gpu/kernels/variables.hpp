#pragma once

#include "common.hpp"

struct Shape;

__global__ void count_launch(int* result);
__global__ void advance_large(int* result);
__global__ void store_end(int** place);
__global__ void fill_before(int* const* end, int first);
__global__ void copy_last(int* result);
__global__ void store_step(const int** place);
__global__ void swap_operations();
__global__ void apply(int* result, int which);
__global__ void construct(Shape* place);
__global__ void ask_sides(int* result, const Shape* shape);

/// As the runtime's calls take it. Only the file that defines a variable can name it.
const void* tally_symbol();

/// The kernel `launch_child`, or null unless the code is relocatable.
Kernel<int*> launching_kernel();

size_t size_of_square();
