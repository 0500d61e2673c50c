#pragma once

#include "driver/instance_resources.hpp"

/// The versions of the C library's functions that an instance is given. The hooks do the same work, and keep
/// the instance's `InstanceResources`. They also let the instance share the reservations of others, and show
/// it the first instance's environment.
namespace unstick::driver::libc_hooks {

/// Null if too many instances are being watched; then this instance only shares reservations.
InstanceResources* attach(void* library);

/// Stops watching. `library` is null if it has been unloaded.
void detach(void* library, InstanceResources& resources);

}  // namespace unstick::driver::libc_hooks
