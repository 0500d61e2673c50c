#pragma once

#include "driver/belongings.hpp"
#include "support/function_ref.hpp"

/// The versions of the C library's functions that an instance is given. They do the same, and keep its
/// `Belongings`; and they let it share the reservations of other instances, and show it the first one's
/// environment.
namespace unstick::driver::stand_ins {

/// Null if too many instances are being watched; then this one only shares reservations.
Belongings* attach(void* library);

/// Stops watching. `library` is null if it has been unloaded.
void detach(void* library, Belongings& belongings);

/// Has `notice` called when the process exits, before any instance's own handlers. The latest is first.
void call_before_exit(void (*notice)());

/// Unloading an instance runs its exit handlers too, and that is not to be taken for an exit.
bool unloading(FunctionRef<bool()> unload);

}  // namespace unstick::driver::stand_ins
