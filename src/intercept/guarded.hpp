#pragma once

#include "intercept/exceptions.hpp"
#include "intercept/site.hpp"

/// The path of a call. Each exported function (entries.cpp) makes a `Site`, and has `guarded` run the policy
/// that calls.def names for it. `guarded` enters a `CallScope`, gives a new instance the thread's context
/// stack, and runs the policy, which translates the handles and calls the driver. If the call meets a sticky
/// error or runs out of memory, `guarded` leaves the scope, recovers or makes room, and runs the policy
/// again. Only a call that fails for good is reported.
///
/// The shim is a guest in the program's process. Code in it may not: do more than look for the driver
/// before the program first calls CUDA or the library; install a signal handler; let an exception out; have a
/// static object with a destructor; or, on the way to a launch, allocate or take a lock that all threads
/// share. The exception is in a PyTorch program, where lost_work/in_place.hpp follows graphs and foreign
/// kernels.
namespace unstick::intercept {

/// Runs `body` inside a `CallScope`. If `body` meets a sticky error, recovers and runs it again.
CUresult guarded(Site& site, Needs needs, FunctionRef<CUresult()> body);

}  // namespace unstick::intercept
