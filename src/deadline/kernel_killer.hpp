#pragma once

#include <vector>

#include "driver/api.hpp"
#include "driver/instance.hpp"

/// No call ends a running kernel, and ending its context waits for it. But a fault in another context of the
/// same instance wakes every waiter, and after that a context is ended at once, with all that runs in it.
/// So under a deadline each device in use has a context of unstick's own, with a kernel that faults.
namespace unstick::deadline::kernel_killer {

/// Makes one for each device that has an active context, and ends the others. Needs the door.
/// Throws `driver::Failure`.
void keep_ready();

/// Whether that would do nothing.
bool is_ready();

/// False if there is none to fire. It does nothing to an instance that has faulted already.
/// Needs no door, since a switch may be waiting for the very kernel that it is to end.
bool fire(CUdevice device, driver::Generation generation);

/// The sticky error of the instance of that generation, if it has a stopper for this device.
CUresult probe(CUdevice device, driver::Generation generation);

/// Whether one has been fired in the instance of that generation. Its fault is then no kernel's of the
/// program.
bool has_fired(driver::Generation generation);

/// What the program is to be told when that instance returns `result`.
CUresult as_reported(CUresult result, driver::Generation generation);

/// Gives them up, for the caller to destroy.
std::vector<CUcontext> evict();

}  // namespace unstick::deadline::kernel_killer
