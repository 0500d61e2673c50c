#pragma once

#include <string>
#include <vector>

namespace unstick::driver {

/// Where the loader would look for `libcuda.so.1`, in its order, and then in the run paths of all other
/// libraries. The loader itself can't be asked, since there the name now means the shim.
std::vector<std::string> driver_candidates();

}  // namespace unstick::driver
