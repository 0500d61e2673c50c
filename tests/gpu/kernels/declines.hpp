#pragma once

#include "common.hpp"

__global__ void fill_through_heap(int* result, int first);
