#pragma once

#include "driver/instance_resources.hpp"

/// The versions of the C library's functions that an instance is given. They do the same, and keep its
/// `InstanceResources`; and they let it share the reservations of other instances, and show it the first
/// one's environment.
namespace unstick::driver::libc_hooks {

/// Null if too many instances are being watched; then this one only shares reservations.
InstanceResources* attach(void* library);

/// Stops watching. `library` is null if it has been unloaded.
void detach(void* library, InstanceResources& resources);

}  // namespace unstick::driver::libc_hooks
