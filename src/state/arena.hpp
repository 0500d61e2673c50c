#pragma once

#include "support/free_ranges.hpp"

/// The one range of addresses that holds all of the program's device memory. Each instance reserves it
/// whole, since the driver grants a small reservation no say in its address.
namespace unstick::state::arena {

/// Throws `driver::Failure`.
Range take(size_t size);
void give(Range range);

/// The current instance lets go of it; nothing may be mapped there.
void vacate();

/// The current instance takes it over. Throws `driver::Failure`.
void occupy();

}  // namespace unstick::state::arena
