#pragma once

#include "driver/call_gate.hpp"
#include "intercept/calls/questions.hpp"
#include "intercept/lost_work_errors.hpp"
#include "lost_work/in_place.hpp"
#include "objects/core/thread.hpp"
#include "recovery/lost_tensors.hpp"
#include "recovery/runtime.hpp"

/// The part of `guarded` that every call runs, for a launch to have inline. A launch goes so deep into the
/// driver that the processor forgets the way back, and each frame of the shim's then costs 30 ns to leave.
namespace unstick::intercept {

namespace detail {

struct Attempt {
  CUresult result = CUDA_SUCCESS;
  driver::Generation seen = 0;
  bool is_final = false;
};

// These four are in guarded.cpp.
[[gnu::cold]] CUresult run_stranded(Needs needs, FunctionRef<CUresult()> body);
void after_good_wait(const Site& site);
CUresult follow_up(Attempt last, Site& site, Needs needs, FunctionRef<CUresult()> body);
[[gnu::cold]] CUresult guarded_around_restart(Site& site, Needs needs, FunctionRef<CUresult()> body);

template <class Body>
[[gnu::always_inline]] inline Attempt attempt(Site& site, Needs needs, const Body& body) {
  const driver::CallScope scope;
  Attempt made{.seen = driver::generation()};
  questions::forget_answers();
  try {
    if (scope.is_nested()) [[unlikely]] {
      made.result = body();
    } else if (recovery::runtime().stranded_error() != CUDA_SUCCESS) [[unlikely]] {
      made.result = run_stranded(needs, body);
    } else {
      objects::Thread::self().catch_up();
      made.result = lost_work::tracker().last_fault() == 0 ? body() : after_fault(site, body);
    }
  } catch (const std::exception&) {
    made.result = code_of_exception();
  }
  made.is_final = scope.is_nested() || site.is_lost_work_error;
  if (site.waited && !made.is_final) caught([&] { return after_good_wait(site), CUDA_SUCCESS; });
  return made;
}

inline bool are_hooks_due() {
  return recovery::lost_tensors::is_install_due() || lost_work::in_place::is_watch_due() ||
         lost_work::tracker().is_cut_due();
}

}  // namespace detail

template <class Body>
[[gnu::always_inline]] inline CUresult guarded_inline(Site& site, Needs needs, const Body& body) {
  if (recovery::runtime().pending_restart() != recovery::Restart::none) [[unlikely]] {
    return detail::guarded_around_restart(site, needs, body);
  }
  const detail::Attempt first = detail::attempt(site, needs, body);
  if (first.result == CUDA_SUCCESS && !site.waited && !detail::are_hooks_due()) [[likely]] {
    return CUDA_SUCCESS;
  }
  return detail::follow_up(first, site, needs, body);
}

}  // namespace unstick::intercept
