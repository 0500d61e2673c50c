#pragma once

#include <vector>

#include "driver/python_frames.hpp"
#include "lost_work/place.hpp"
#include "support/function_ref.hpp"

/// Changes in place to PyTorch's older tensors, and where in Python each was made. No CUDA calls.
///
/// If such a change is lost, the tensor keeps what it held. That is right for the work that the program is
/// told has failed, but not for work that it has already taken as done. python/hooks tells the two apart by
/// comparing the change's stack with the error's.
namespace unstick::lost_work::in_place {

using Stack = std::vector<driver::python_frames::Level>;

/// The thread's latest work changes the memory at `start`, or later work will if `is_ahead`.
void record_change(uint64_t start, bool is_ahead);

/// These are for the calling thread, inside a `CallScope`. A graph is taken to make every change that has
/// been captured.
void record_graph_launch();
void record_good_wait();

/// Call under an `ExclusiveScope`.
void record_fault(FunctionRef<bool(const Place&)> has_finished);

struct Loss {
  uint64_t thread;
  uint64_t start;
  bool is_ahead;
  Stack written;  ///< Where the change is in the program: `stack`, or for a graph that of its capture.
  Stack stack;
  Stack repeat;  ///< Of the next change by the same instruction, if there has been one.
};

/// The latest fault's.
std::vector<Loss> losses();

/// The caller, a thread or an asyncio task, is getting its error.
void forget_own_losses();

}  // namespace unstick::lost_work::in_place
