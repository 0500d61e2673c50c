#pragma once

#include "common.hpp"

__global__ void hang_everywhere(volatile unsigned* counter);
__global__ void hang_at_barrier(volatile unsigned* counter);
