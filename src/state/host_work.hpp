#pragma once

#include "driver/api.hpp"
#include "driver/instance.hpp"
#include "support/function_ref.hpp"

/// Host functions and stream callbacks that have yet to run. The driver is given a number for each, so that
/// whichever instance comes to it, it runs at most once.
namespace unstick::state::host_work {

struct Work {
  CUhostFn function = nullptr;
  CUstreamCallback callback = nullptr;
  void* data = nullptr;
  CUstream held = nullptr;
  CUresult status = CUDA_SUCCESS;
  driver::Generation generation = driver::generation();
};

/// `in_driver` must queue one of the two functions below, with the ticket that it is given.
CUresult submit(const Work& work, FunctionRef<CUresult(void* ticket)> in_driver);
void run_function(void* ticket);
void run_callback(CUstream real, CUresult status, void* ticket);

/// All that is pending is lost work. The functions never run, and the callbacks are given `error`. They run
/// on another thread, since this one may hold a lock that they need.
void abandon(CUresult error);

/// For a wait that is about to return the error, after which the program may free what they use.
void wait_for_abandoned();

}  // namespace unstick::state::host_work
