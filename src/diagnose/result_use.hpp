#pragma once

#include <span>

#include "driver/loaded_code.hpp"
#include "lost_work/tracker.hpp"

namespace unstick::diagnose {

/// What the program will do with the result of the call that returns to the first of `returns`, which are the
/// program's own frames from the inside out. The answer is found by following the result through the next
/// instructions, on every path. After a call of the runtime's, a checked `cudaGetLastError` counts too.
lost_work::Heed heed_of_result(const driver::LoadedCode& code, std::span<const uintptr_t> returns,
                               bool is_of_runtime);

}  // namespace unstick::diagnose
