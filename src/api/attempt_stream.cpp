#include "api/attempt_stream.hpp"

#include <fmt/core.h>

#include "api/protection.hpp"
#include "api/waits.hpp"
#include "diagnose/audience.hpp"
#include "intercept/work.hpp"
#include "lost_work/attempt_scope.hpp"
#include "lost_work/progress.hpp"
#include "recovery/runtime.hpp"
#include "report/words.hpp"

namespace unstick::api {
namespace {

const lost_work::Thread& errors_so_far() { return lost_work::Queuer::self().marks; }

CUresult synchronise(CUstream stream) {
  const diagnose::OwnCalls checked;
  return cuStreamSynchronize(stream);
}

/// Waits for the scope's work on other streams, which the wait for the attempt stream has not covered.
CUresult wait_for_strays(const lost_work::AttemptScope& scope) {
  CUresult first_error = CUDA_SUCCESS;
  if (scope.unfinished().empty()) return first_error;
  for (objects::Context* context : objects::Context::all_active()) {
    lost_work::draw_conclusions(context->progress.timelines());
    for (const auto& stray : scope.unfinished()) {
      const CUresult result =
          &stray->progress == &context->progress ? wait_for(*stray, *context) : CUDA_SUCCESS;
      if (first_error == CUDA_SUCCESS) first_error = result;
    }
  }
  return first_error;
}

Failure failure_for(const lost_work::AttemptScope::CallError& call_error) {
  const auto& [call, result, event] = call_error;
  if (!event || event->kind == report::Event::Kind::out_of_memory)
    return failure_of(result, fmt::format("the work's call of {} failed", call), event);
  return {UNSTICK_LAUNCH_REFUSED,
          report::printable(
              fmt::format("{} was refused: {}", event->kernel.value_or("the code"), event->refusal.reason)),
          event};
}

}  // namespace

void enter_context() {
  const objects::Thread& thread = objects::Thread::self();
  if (thread.active_context() != nullptr) return;
  if (thread.context() != nullptr &&
      thread.context() != objects::Context::find_primary(thread.context()->device()))
    throw invalid("the current context has been destroyed, or is a green one");
  CUcontext primary = nullptr;
  check(cuInit(0), "CUDA can't start");
  check(cuDevicePrimaryCtxRetain(&primary, thread.context() != nullptr ? thread.context()->device() : 0),
        "no context can be made");
  check(cuCtxSetCurrent(primary), "no context can be made current");
}

AttemptStream::AttemptStream(CUstream stream) : stream_(stream) {
  enter_context();
  bool is_capturing = false;
  const auto find = [&] {
    objects::Stream* known = objects::find_stream({stream}, false);
    if (known == nullptr) return;
    context_ = &known->context();
    is_capturing = intercept::is_capturing(*known);
    if (!is_capturing) lost_work::tracker().renew(known->timeline()->marks, lost_work::Queuer::self().marks);
  };
  check(as_driver_call(find), "the GPU is not usable");
  if (context_ == nullptr)
    throw invalid("the stream has been destroyed, or is none, or is a green context's");
  if (is_capturing) throw invalid("the stream is being captured, so its work can't be waited for");
  lifetime_ = context_->lifetime();
  check(synchronise(stream), "nothing was started, since earlier work on the stream failed");
  errors_given_ = errors_so_far().errors_given;
}

std::optional<Failure> AttemptStream::other_lost_work() const {
  if (errors_so_far().errors_given == errors_given_) return std::nullopt;
  return failure_of(static_cast<CUresult>(errors_so_far().last_given),
                    "other work that it waited for was lost");
}

std::optional<AttemptStream::PieceFailure> AttemptStream::run(FunctionRef<int()> piece) const {
  const uint64_t errors_before = errors_so_far().errors_given;
  const uint64_t restarts_before = recovery::runtime().restarts();
  const lost_work::AttemptScope scope;
  const int returned = [&]() noexcept { return piece(); }();
  const CUresult on_stream = synchronise(stream_);
  const CUresult elsewhere = wait_for_strays(scope);

  if (const CUresult loss = scope.loss(); loss != CUDA_SUCCESS)
    return PieceFailure{failure_of(loss, "the work was lost", scope.cause()), loss};
  // The piece may have ignored the wait that reported the loss.
  if (errors_so_far().errors_given != errors_before) return PieceFailure{other_lost_work().value()};
  if (const CUresult waited = on_stream != CUDA_SUCCESS ? on_stream : elsewhere; waited != CUDA_SUCCESS)
    return PieceFailure{.failure = failure_of(waited, "the work failed"),
                        .may_run_on = !scope.unfinished().empty()};
  if (has_ended()) return PieceFailure{{UNSTICK_FAILED, "the context was ended during the work"}};
  // Ending a context wipes out the record of the work that it had lost.
  if (recovery::runtime().is_stuck() || recovery::runtime().restarts() != restarts_before)
    return PieceFailure{{UNSTICK_FAULT, "a fault during the work was not recovered",
                         report::journal::latest_fault_or_deadline()}};
  if (scope.call_error())
    return PieceFailure{.failure = failure_for(*scope.call_error()), .call_error = scope.call_error()};
  if (returned != 0)
    return PieceFailure{{UNSTICK_FAILED, fmt::format("the work failed with error {}", returned)}};
  return std::nullopt;
}

std::optional<AttemptStream::PieceFailure> AttemptStream::run_work(FunctionRef<int()> piece) const {
  using lost_work::AttemptScope;
  // Asked within the new attempt scope, which a fault from then on will reach.
  std::optional<PieceFailure> setback =
      run([&] { return AttemptScope::innermost_lost() == nullptr ? piece() : 0; });
  const AttemptScope* outer = AttemptScope::innermost_lost();
  if (outer == nullptr) return setback;
  return PieceFailure{.failure = failure_of(outer->loss(), "the work around it was lost", outer->cause()),
                      .may_run_on = setback && setback->may_run_on};
}

}  // namespace unstick::api
