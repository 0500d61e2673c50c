#pragma once

#include "lost_work/tracker.hpp"

/// What `runtime_wait` last found of its caller.
inline unstick::lost_work::Heed last_heed;

int runtime_wait() asm("cudaWait");
int runtime_other() asm("cudaOther");
int runtime_last_error() asm("cudaGetLastError");
