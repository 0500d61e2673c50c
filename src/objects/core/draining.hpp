#pragma once

#include <chrono>

#include "objects/core/context.hpp"

/// Waits for all of a context's work, for unstick's own sake. These waits give the program no error for lost
/// work.
namespace unstick::objects {

/// Blocks in the driver, as a free does.
CUresult finish_work(Context& context);

/// Has `wait` wait for an event that is behind all the work. The caller sees to it that no capture is open.
CUresult drain(Context& context, FunctionRef<CUresult(CUevent)> wait);

/// Polls, but not for long. Returns the context's sticky error if it has one, or `CUDA_ERROR_NOT_READY`.
CUresult drain(Context& context, std::chrono::seconds patience);

}  // namespace unstick::objects
