#pragma once

#include <memory>

#include "driver/call.hpp"
#include "objects/core/clock.hpp"
#include "report/event.hpp"

namespace unstick::intercept {

/// The memory that a call asks for.
struct Request {
  size_t bytes = 0;  ///< 0 if that is not known.
  bool is_pinned = false;
  CUdevice device = -1;  ///< If negative, the current context's.
};

/// One call by the program.
struct Site {
  driver::Symbol& symbol;
  bool per_thread;  ///< The null stream means the thread's own.

  CUresult result = CUDA_ERROR_UNKNOWN;  ///< The driver's, for arguments that carry results back.
  size_t count = 0;                      ///< The length of the call's arrays of nodes,
  size_t* count_out = nullptr;           ///< or of those that the call fills.
  bool names_graph = false;
  bool is_work = false;             ///< The call is a launch, a copy or the like.
  bool is_lost_work_error = false;  ///< The error is for lost work, and not from a faulted instance.
  bool has_queued = false;          ///< The work may have run, so is not to be repeated.
  bool ends_context = false;        ///< May be a program's last call, and so is no reason for a restart.
  bool waited = false;              ///< The call was a wait, and succeeded.
  bool is_graph_launch = false;
  bool is_set_up = false;   ///< A library will rely on the work's result from now on.
  bool only_reads = false;  ///< The work only hands earlier results to the host.
  objects::Tick began = objects::now();

  bool was_blocked() const { return is_lost_work_error && !has_queued; }

  Request request = {};
  std::shared_ptr<report::Event> refusal = nullptr;  ///< To be reported if the call is not made again.
};

/// What a call needs of the current instance.
enum class Needs {
  state,    ///< The program's memory and handles.
  nothing,  ///< The call may be made after a switch has failed halfway, as the way to a reset must be.
};

}  // namespace unstick::intercept
