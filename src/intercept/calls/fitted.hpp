#pragma once

#include "intercept/calls/launching.hpp"

namespace unstick::intercept {

/// For a launch that the driver has refused with `result`. If the launch can't be fitted, the refusal says
/// why not.
CUresult launch_fitted(const Launching& launching, CUresult result);

}  // namespace unstick::intercept
