#pragma once

#include "state/context.hpp"
#include "state/obstacle.hpp"

/// The move from one instance to the next. All of it needs the door closed.
namespace unstick::recovery {

/// The switch failed after the old instance was emptied: neither has the program's state.
struct Stranded : driver::Failure {
  using Failure::Failure;
};

/// Waits for all the work of a context, but not for long. Returns its sticky error if it has one, or
/// `CUDA_ERROR_NOT_READY`.
CUresult drain(state::Context& context, std::chrono::seconds patience);

/// Throws `Stranded`, or any other exception if the current instance is still as it was.
/// With no `error`, that instance is worth keeping unless the next is known to have room for its contexts.
/// Only the next can read the program's memory, so `judge` is shown what is found there, and may throw.
void switch_instance(CUresult error, FunctionRef<void(const state::Obstacles&)> judge);

}  // namespace unstick::recovery
