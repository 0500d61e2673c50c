#pragma once

#include "state/code.hpp"
#include "state/obstacle.hpp"

/// Everything that the program owns, taken together. A new kind of state joins in here.
namespace unstick::state {

/// The driver has ended this context, and all that it owned. `abandon`: the instance is about to go too.
void end_context(Context& context, bool abandon);

/// The driver has unloaded this code. Ends `code`.
void unload(Code& code);

Obstacles obstacles();

/// The three steps of a switch. The first and last throw `driver::Failure`.
/// `secure` changes nothing that the program can see; `evict` empties the current instance, with no way
/// back; `restore` fills a new one with whatever can't wait until it is needed.
void secure();
void evict();
void restore();

}  // namespace unstick::state
