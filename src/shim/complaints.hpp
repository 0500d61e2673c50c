#pragma once

#include "launch/refusal.hpp"
#include "shim/gate.hpp"

/// What is to be reported of a call that has failed. A call may be made again once there is room, so it only
/// leaves a note in its `Site`.
namespace unstick::shim {

void note_refused(Site& site, CUresult result, const launch::Attempted& launch, state::Function* function,
                  state::Context* context);

/// For a call that has found no code for the GPU. `image` and `kernel` may be null. It notes nothing if one
/// of NVIDIA's libraries is asking.
void note_no_code(Site& site, CUresult result, const state::Image* image, const char* kernel);

/// For a call that has failed for good, from outside the door.
void complain(Site& site, CUresult result);

}  // namespace unstick::shim
