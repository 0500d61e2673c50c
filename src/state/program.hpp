#pragma once

#include "state/code.hpp"
#include "state/obstacle.hpp"
#include "state/remains.hpp"

/// Everything that the program owns, taken together. A new kind of state joins in here.
namespace unstick::state {

/// The driver has ended this context, and all that it owned. `abandon`: the instance is about to go too.
void end_context(Context& context, bool abandon);

/// The driver has unloaded this code. Ends `code`.
void unload(Code& code);

/// What a switch would lose. It also reads the graphs, which `evict` relies on.
Obstacles obstacles();

/// The part of that which is known without asking the driver. Any thread may ask, at any time.
Obstacles known_obstacles();

/// The addresses of the current instance that the next won't have, and those of them that the program's
/// memory holds. The second throws `driver::Failure`.
std::vector<StaleAddress> stale_addresses();
Obstacles stored_addresses(std::vector<StaleAddress> stale, const Reader& reader);

/// The three steps of a switch. The first and last throw `driver::Failure`.
/// `secure` changes nothing that the program can see; `evict` takes the program's state from the current
/// instance, with no way back; `restore` fills a new one with whatever can't wait until it is needed.
void secure();
Remains evict(CUresult error);
void restore();

/// Gives back device memory that is only being kept for reuse. False if there was none.
bool release_idle_memory();

}  // namespace unstick::state
