#pragma once

#include "common.hpp"

__global__ void add_each(int* data, const int* amounts);
__global__ void add_cluster_size(int* data);
__global__ void step(int* data, int period, cudaGraphConditionalHandle loop);
