#pragma once

#include "intercept/exceptions.hpp"
#include "intercept/site.hpp"

/// The shim is a guest in the program's process. Code in it may not: run before the program first calls
/// CUDA or the library; install a signal handler; let an exception out; have a static object with a
/// destructor; or, on the way to a launch, allocate or take a lock that all threads share.
namespace unstick::intercept {

/// Runs `body` inside the door. If that meets a sticky error, recovers and runs it again.
CUresult guarded(Site& site, Needs needs, FunctionRef<CUresult()> body);

}  // namespace unstick::intercept
