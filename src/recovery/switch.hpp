#pragma once

#include "objects/core/recovery_blocker.hpp"
#include "recovery/background_worker.hpp"

/// The move from one instance to the next. All of it needs the door closed.
namespace unstick::recovery {

/// The switch failed after the old instance was emptied: neither has the program's state.
struct Stranded : driver::Failure {
  using Failure::Failure;
};

/// Throws `Stranded`, or any other exception if the current instance is still as it was.
/// With no `error`, that instance is worth keeping unless the next is known to have room for its contexts.
/// Only the next can read the program's memory, so `judge` is shown what is found there, and may throw.
void switch_instance(BackgroundWorker& worker, CUresult error,
                     FunctionRef<void(const objects::RecoveryBlockers&)> judge);

}  // namespace unstick::recovery
