// The module of the programs that have no kernels of their own.

#include "../clock.cuh"
#include "fetch.cuh"
#include "ramps.cuh"
