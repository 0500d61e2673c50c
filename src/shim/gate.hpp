#pragma once

#include <memory>

#include "driver/call.hpp"
#include "launch/queuer.hpp"
#include "support/function_ref.hpp"

namespace unstick::report {
struct Event;
}

/// The shim is a guest in the program's process. Code in it may not: run before the program first calls
/// CUDA or the library; install a signal handler; let an exception out; have a static object with a
/// destructor; or, on the way to a launch, allocate or take a lock that all threads share.
namespace unstick::shim {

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
  size_t count = 0;                      ///< The length of its arrays of nodes,
  size_t* count_out = nullptr;           ///< or of those that it fills.
  bool names_graph = false;
  bool is_work = false;       ///< It is a launch, a copy or the like.
  bool told = false;          ///< Its error is for lost work, and not from a faulted instance.
  bool has_queued = false;    ///< Its work may have run, so is not to be repeated.
  bool ends_context = false;  ///< It may be the last call of a program, and so is no reason for a restart.
  bool waited = false;        ///< It was a wait, and succeeded.
  bool is_graph_launch = false;
  bool only_reads = false;  ///< Its work only hands earlier results to the host.
  lost_work::Moment began = lost_work::now();

  bool was_refused() const { return told && !has_queued; }

  Request request = {};
  std::shared_ptr<report::Event> refusal = nullptr;  ///< To be reported if the call is not made again.
};

/// What a call needs of the current instance.
enum class Needs {
  state,    ///< The program's memory and handles.
  nothing,  ///< It may be made after a switch has failed halfway, as the way to a reset must be.
};

enum class Mode { starting, running, forked, broken };

namespace detail {
inline std::atomic<Mode> mode = Mode::starting;
Mode start();
}  // namespace detail

/// Loads the driver on first use. If that fails it says why, once, and the shim is `broken`.
/// In a child forked after `cuInit`, where the driver refuses everything, calls go straight to it.
inline Mode mode() {
  const Mode now = detail::mode.load(std::memory_order_acquire);
  return now != Mode::starting ? now : detail::start();
}

/// Why it is `broken`.
const driver::Failure& start_up_failure();

/// Whether the driver is too old, or only forwards to another file. Calls then go straight to the driver, as
/// they would without unstick.
bool is_driver_unsupported();

void note_initialised();

/// Runs `body` inside the door. If it meets a sticky error, recovers and runs it again.
CUresult guarded(Site& site, Needs needs, FunctionRef<CUresult()> body);

/// Turns what `body` throws into an error code.
CUresult caught(FunctionRef<CUresult()> body);

}  // namespace unstick::shim
