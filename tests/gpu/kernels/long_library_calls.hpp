#pragma once

#include "common.hpp"

__global__ void find_first_wrong(const unsigned* sums, unsigned length, unsigned* first_wrong);

/// CUB's `InclusiveSum`, of items that each take 0.8 ms to read.
cudaError_t sum_slow_items(void* scratch, size_t& scratch_size, unsigned* sums, unsigned length);
