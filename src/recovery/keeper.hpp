#pragma once

#include "state/successor.hpp"

/// One background thread does all of a switch that need not stop the program: it prepares the next instance,
/// and ends the instances that have been left.
namespace unstick::recovery::keeper {

/// The program has made a context, or launched a kernel for the first time.
void note_change();

/// The program has freed device memory, which a heap may be keeping. Other processes are soon to have it.
void note_freed();

/// As far as it has got, or a new one. No other is prepared until `resume`. Throws `driver::Failure`.
std::unique_ptr<state::Successor> take_successor();
void resume();

/// It is ended a little later, so that the program's first steps don't wait for the driver's locks.
void retire(state::Remains remains);

/// Has any remains ended now, and the spare let go of freed memory. False if there was neither.
bool release_memory();

}  // namespace unstick::recovery::keeper
