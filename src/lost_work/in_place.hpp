#pragma once

#include <vector>

#include "driver/pytorch_changes.hpp"
#include "lost_work/place.hpp"
#include "lost_work/targets.hpp"
#include "lost_work/try_blocks.hpp"
#include "support/function_ref.hpp"

/// Changes in place to PyTorch's older tensors, and where in Python each was made. No CUDA calls.
///
/// If such a change is lost, the tensor keeps what it held. That is right for the work that the program is
/// told has failed, but not for work that it has already taken as done. So each lost change is kept until its
/// thread or task gets an error, and python/hooks then compares the two stacks.
namespace unstick::lost_work::in_place {

using try_blocks::Stack;

/// All that follows is for the calling thread, except where it says so.
void record_changes(std::span<const uint64_t> starts, driver::pytorch::Changer changer);

/// Its latest work is a kernel from outside PyTorch.
void record_foreign_launch(const objects::Kernel& kernel, void** parameters, void** extra);

/// Until `end_pass` it waits for a backward pass. The engine's threads serve all passes, and their errors go
/// to those that wait. So a change of theirs counts as one by every thread that is waiting.
void begin_pass();

/// Returns whether the engine ran a foreign kernel in C++, of which little tells what it only reads.
bool end_pass();

/// It has entered a watched block. A marker then comes before its next launch, so that a fault in this run of
/// the block puts no earlier change in doubt.
void record_entry();

namespace detail {
[[gnu::tls_model("initial-exec")]] inline thread_local bool has_open = false;
[[gnu::tls_model("initial-exec")]] inline thread_local bool is_watch_due = false;
void record_progress(bool is_rejected);
}  // namespace detail

/// Whether the changes just recorded may be in blocks that are not watched yet: see try_blocks.hpp. If so,
/// have them watched and call `record_watch`, before Python goes on.
inline bool is_watch_due() { return detail::is_watch_due; }
void record_watch();

/// Call before each piece of work is recorded, and after each good wait.
inline void record_progress(bool is_rejected = false) {
  if (detail::has_open) detail::record_progress(is_rejected);
}

/// A graph is taken to make every change that has been captured.
void record_graph_launch();

/// For those of an optimiser's step, which has rules of its own.
void forget_captured(objects::Tick since);

/// The caller is getting the error of a fault, or of a lost tensor.
void record_error();

/// For all threads. Call under an `ExclusiveScope`.
void record_fault(FunctionRef<bool(const Place&)> has_finished);

struct Loss {
  uint64_t start;
  objects::Tick time;  ///< Of the first change that may be lost, or 0 if entries since then are forgotten.
  bool is_new;         ///< No search has taken it before.
  bool is_in_round;    ///< See updates.hpp.
  const std::string* kernel;  ///< Null if the change is PyTorch's own.
  unsigned parameter;
  Stack written;  ///< Where the change is in the program: `stack`, or for a graph that of its capture.
  Stack stack;
  Stack error;    ///< Empty until there has been one.
  Stack entered;  ///< Where the error's frames have entered a block, between the change and the error.
};

/// Those of all threads. One that has had its error is given once.
std::vector<Loss> take_losses();
bool has_news();

/// That memory has been overwritten.
void forget_losses(Range memory);

}  // namespace unstick::lost_work::in_place
