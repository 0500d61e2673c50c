#pragma once

#include "common.hpp"

__global__ void shuffle(int* data, int first);
__global__ void print_ends(const int* data);

void sort_with_thrust(int* data);
int sum_with_thrust(int* data);
