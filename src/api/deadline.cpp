#include "api/deadline.hpp"

#include <fmt/core.h>

#include "api/protection.hpp"
#include "objects/core/thread.hpp"
#include "recovery/runtime.hpp"

namespace unstick::api {

namespace limits = deadline::limits;

void arm_deadline() {
  if (objects::Thread::self().context() == nullptr) check(cuInit(0), "CUDA can't start");
  std::string refusal;
  const CUresult result = as_driver_call([&] {
    try {
      recovery::runtime().arm_deadline();
    } catch (const driver::Failure& failure) {
      if (failure.code() != CUDA_ERROR_NOT_SUPPORTED) throw;
      refusal = failure.what();
    }
  });
  if (!refusal.empty()) throw Failure{UNSTICK_UNPROTECTED, refusal};
  check(result, "the context that ends a hung kernel can't be made");
}

limits::Length checked_length(double seconds, const char* what) {
  if (!(seconds >= 0.001 && seconds <= 3.6e6))
    throw invalid(fmt::format("{} must be from 1 ms to 1,000 h, not {} s", what, seconds));
  return std::chrono::round<limits::Length>(std::chrono::duration<double>(seconds));
}

OwnDeadline::OwnDeadline(limits::Length length) {
  arm_deadline();
  limits::begin(length, false);
}

UNSTICK_EXPORT unstick_status unstick_begin_deadline(double seconds, int all_threads) {
  return at_boundary([&] {
    const limits::Length length = checked_length(seconds, "the deadline");
    require_protection();
    arm_deadline();
    limits::begin(length, all_threads != 0);
  });
}

UNSTICK_EXPORT unstick_status unstick_end_deadline() {
  return at_boundary([] {
    if (!limits::end()) throw invalid("this thread has begun no deadline");
    if (objects::Thread::self().active_context() != nullptr) check(cuCtxSynchronize(), "the work failed");
  });
}

}  // namespace unstick::api
