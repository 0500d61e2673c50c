#pragma once

#include <vector>

#include "driver/pytorch_storages.hpp"
#include "lost_work/place.hpp"
#include "lost_work/try_blocks.hpp"
#include "support/function_ref.hpp"

/// Changes in place to PyTorch's older tensors, and where in Python each was made. No CUDA calls.
///
/// If such a change is lost, the tensor keeps what it held. That is right for the work that the program is
/// told has failed, but not for work that it has already taken as done. So each lost change is kept until its
/// thread or task gets an error, and python/hooks then compares the two stacks.
namespace unstick::lost_work::in_place {

using try_blocks::Stack;

/// All that follows is for the calling thread, except where it says so. `watch` is called first, with
/// no lock held, if the stack may have blocks that are not watched yet: see try_blocks.hpp.
void record_change(uint64_t start, driver::pytorch::Changer changer, FunctionRef<void()> watch);
void before_graph_launch(FunctionRef<void()> watch);

namespace detail {
[[gnu::tls_model("initial-exec")]] inline thread_local bool has_open = false;
void record_progress(bool is_rejected);
}  // namespace detail

/// Call before each piece of work is recorded, and after each good wait.
inline void record_progress(bool is_rejected = false) {
  if (detail::has_open) detail::record_progress(is_rejected);
}

/// A graph is taken to make every change that has been captured.
void record_graph_launch();

/// The caller is getting the error of a fault, or of a lost tensor.
void record_error();

/// For all threads. Call under an `ExclusiveScope`.
void record_fault(FunctionRef<bool(const Place&)> has_finished);

struct Loss {
  uint64_t start;
  objects::Tick time;  ///< Of the first change that may be lost, or 0 if entries since then are forgotten.
  bool is_new;         ///< No search has taken it before.
  Stack written;       ///< Where the change is in the program: `stack`, or for a graph that of its capture.
  Stack stack;
  Stack error;    ///< Empty until there has been one.
  Stack entered;  ///< Where the error's frames have entered a block, between the change and the error.
};

/// Those of all threads. One that has had its error is given once.
std::vector<Loss> take_losses();
bool has_news();

/// That memory has been overwritten.
void forget_losses(uint64_t start);

}  // namespace unstick::lost_work::in_place
