#pragma once

#include "common.hpp"

__global__ void mark_blocks(Pieces* pieces, unsigned* marks);
