#pragma once

#include <map>

#include "diagnose/candidates.hpp"

/// `--capture`: saves the suspects of a fault or a hang, with their code and all the memory that they can
/// reach. `capture/manifest.hpp` has the format.
namespace unstick::diagnose {

/// Puts the capture's path in `event`, or why there is none, and throws nothing. Call under an
/// `ExclusiveScope`. `instance` must have the program's memory mapped, and `contexts` on its devices.
void save_capture(const Candidates& suspects, const driver::Instance& instance,
                  const std::map<CUdevice, CUcontext>& contexts, report::Event& event);

}  // namespace unstick::diagnose
