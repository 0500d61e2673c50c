#pragma once

#include "state/code.hpp"
#include "state/obstacle.hpp"

/// What the kernels launched so far may have left in modules, and so would be lost with them.
namespace unstick::state::kernel_effects {

/// `writes_are_saved`: `kernel_writes::save_all` is to follow.
Obstacles obstacles(bool writes_are_saved);

/// For code that is being unloaded: what its kernels took from the device heap stays taken.
void note_unloading(Code& code);

/// After a switch, the modules are as new.
void clear();

}  // namespace unstick::state::kernel_effects
