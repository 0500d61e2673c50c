#pragma once

#include "driver/belongings.hpp"

/// The versions of the C library's functions that an instance is given. They do the same, and keep its
/// `Belongings`; and they let it share the reservations of other instances, and show it the first one's
/// environment.
namespace unstick::driver::stand_ins {

/// Null if too many instances are being watched; then this one only shares reservations.
Belongings* attach(void* library);

/// Stops watching. `library` is null if it has been unloaded.
void detach(void* library, Belongings& belongings);

}  // namespace unstick::driver::stand_ins
