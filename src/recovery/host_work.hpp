#pragma once

#include "driver/api.hpp"
#include "driver/instance.hpp"
#include "driver/xla_callbacks.hpp"
#include "objects/core/timeline.hpp"
#include "support/function_ref.hpp"

/// Host functions and stream callbacks that have yet to run. The driver is given a number for each, so that
/// each runs at most once, whichever instance comes to it.
namespace unstick::recovery::host_work {

struct Work {
  CUhostFn function = nullptr;
  CUstreamCallback callback = nullptr;
  void* data = nullptr;
  CUstream app_side = nullptr;
  CUresult status = CUDA_SUCCESS;
  objects::Position position = {};  ///< When the work runs, all before this has finished.
  driver::Generation generation = driver::generation();
};

/// `in_driver` must queue one of the two functions below, with the ticket that it is given.
CUresult submit(const Work& work, FunctionRef<CUresult(void* ticket)> in_driver);
void run_function(void* ticket);
void run_callback(CUstream driver_side, CUresult status, void* ticket);

struct Waiting {
  objects::Position position;
  driver::xla::Callback kind;
};

/// The host work that has not begun, by ticket.
std::map<uint64_t, Waiting> waiting();

/// All that is pending is lost work. The functions never run, but XLA's are made to fail, and the callbacks
/// are given `error`. Returns whether there was any.
bool abandon(CUresult error);

/// Runs the abandoned work on another thread, since the caller may hold a lock that the callbacks need.
/// Resumes the threads that are paused until XLA has the error.
void run_abandoned();

/// For a wait that is about to return the error, after which the program may free what the abandoned
/// callbacks use.
void wait_for_abandoned();

}  // namespace unstick::recovery::host_work
