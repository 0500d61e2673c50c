#pragma once

#include "common.hpp"

__global__ void keep_counting(volatile unsigned* counter, bool fails);
__global__ void insist(bool holds);
