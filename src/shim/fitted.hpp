#pragma once

#include "shim/launching.hpp"

namespace unstick::shim {

/// For a launch that the driver has refused with `result`. If it can't be fitted, the refusal says why not.
CUresult launch_fitted(const Launching& launching, CUresult result);

}  // namespace unstick::shim
