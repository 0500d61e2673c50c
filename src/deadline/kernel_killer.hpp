#pragma once

#include <vector>

#include "driver/api.hpp"
#include "driver/instance.hpp"

/// No call ends a running kernel, and ending its context waits for it. But a fault in another context of the
/// same instance wakes every waiter, and after that a context is ended at once, with all that runs in it. So
/// under a deadline each device in use has a context of unstick's own, with a kernel that faults: the kernel
/// killer.
namespace unstick::deadline::kernel_killer {

/// Under MPS a killer would fail the other clients too.
bool is_under_mps();

/// Makes a killer for each device that has an active context, and ends the other killers. Call inside a
/// `CallScope`. Throws `driver::Failure`.
void keep_ready();

/// Whether `keep_ready` would do nothing.
bool is_ready();

/// False if the device has no killer. Does nothing to an instance that has faulted already. Needs no
/// `CallScope`, since a switch may be waiting for the very kernel that the killer is to end. The program
/// will be given `error`.
bool fire(CUdevice device, driver::Generation generation, CUresult error);

/// The sticky error of the instance of that generation, if it has a killer for this device.
CUresult probe(CUdevice device, driver::Generation generation);

/// Whether a killer has been fired in the instance of that generation. The instance's fault is then not from
/// a kernel of the program's.
bool has_fired(driver::Generation generation);

/// The error to report to the program when that instance returns `result`.
CUresult as_reported(CUresult result, driver::Generation generation);

/// Gives up the killers' contexts, for the caller to destroy.
std::vector<CUcontext> evict();

}  // namespace unstick::deadline::kernel_killer
