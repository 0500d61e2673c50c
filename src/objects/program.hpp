#pragma once

#include "objects/code/code.hpp"

/// Everything that the program owns, taken together. A new kind of object joins in here, and in the
/// phases of `recovery/switch.cpp`.
namespace unstick::objects {

/// The driver has ended this context, and all that it owned. `abandon`: the instance is about to go too.
void end_context(Context& context, bool abandon);

/// The driver has unloaded this code. Ends `code`.
void unload(Code& code);

/// Gives back device memory that is only being kept for reuse. False if there was none.
bool release_idle_memory();

}  // namespace unstick::objects
