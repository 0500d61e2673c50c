#pragma once

#include "diagnose/refusal.hpp"
#include "intercept/exceptions.hpp"
#include "intercept/site.hpp"

/// What is to be reported of a call that has failed. A call may be made again once there is room, so a try
/// only leaves a note in its `Site`.
namespace unstick::intercept {

void mark_refused(Site& site, CUresult result, const diagnose::Attempted& launch, objects::Function* function,
                  objects::Context* context);

/// For a call that has found no code for the GPU. `image` and `kernel` may be null. Nothing is recorded if
/// one of NVIDIA's libraries is asking.
void record_no_code(Site& site, CUresult result, const objects::Image* image, const char* kernel);

/// Reports the error of a call that has failed for good. Call outside any `CallScope`.
void report_call_error(Site& site, CUresult result);

}  // namespace unstick::intercept
