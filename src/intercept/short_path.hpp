#pragma once

#include "driver/call_gate.hpp"
#include "intercept/mode.hpp"
#include "objects/core/thread.hpp"
#include "recovery/runtime.hpp"

/// A shorter way than `guarded` for the questions that the runtime and frameworks ask several times for each
/// launch. Such a call is no wait and no work, and carries no error of lost work, so `guarded` adds nothing
/// to one that succeeds while no switch is under way or due.
namespace unstick::intercept {

/// If false, the call must go through `guarded`, though `body` may have run and failed.
template <class Body>
[[gnu::always_inline]] inline bool succeeds_by_short_path(const Body& body) {
  if (current_mode.load(std::memory_order_acquire) != Mode::running) return false;
  // `guarded` must see a call that waits at the gate, since XLA's operation may have lost its inputs
  // meanwhile.
  const driver::CallScope scope(driver::CallScope::WithoutWaiting{});
  const recovery::Runtime& runtime = recovery::runtime();
  if (driver::is_gate_closed() || runtime.pending_restart() != recovery::Restart::none ||
      runtime.stranded_error() != CUDA_SUCCESS || !objects::Thread::self().has_caught_up()) [[unlikely]] {
    return false;
  }
  try {
    return body() == CUDA_SUCCESS;
  } catch (const std::exception&) {
    return false;
  }
}

}  // namespace unstick::intercept
