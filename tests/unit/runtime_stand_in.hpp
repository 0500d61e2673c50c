#pragma once

#include "lost_work/tracker.hpp"

/// What `cudaWait` last found of its caller.
inline unstick::lost_work::Heed last_heed;

extern "C" {
int cudaWait();
int cudaOther();
int cudaGetLastError();
}
