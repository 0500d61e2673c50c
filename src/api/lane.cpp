#include "api/lane.hpp"

#include <fmt/core.h>

#include "api/protection.hpp"
#include "launch/audience.hpp"
#include "launch/custody.hpp"
#include "launch/progress.hpp"
#include "recovery/recovery.hpp"
#include "report/words.hpp"
#include "shim/work.hpp"

namespace unstick::api {
namespace {

const lost_work::Thread& errors_so_far() { return launch::Queuer::self().marks; }

CUresult synchronise(CUstream stream) {
  const launch::OwnCalls checked;
  return cuStreamSynchronize(stream);
}

/// Null if it has been destroyed.
CUstream stream_of(const state::Timeline& timeline, state::Context& context) {
  if (&timeline == context.schedule.legacy.get()) return CU_STREAM_LEGACY;
  for (const auto& each : state::registry<state::Stream>().all()) {
    if (each->timeline().get() == &timeline) return each->held().value;
  }
  return state::Thread::self().default_stream(context).timeline().get() == &timeline ? CU_STREAM_PER_THREAD
                                                                                     : nullptr;
}

/// The whole context is the last resort, since that waits for other threads' work and ends their captures.
CUresult wait_for(const state::Timeline& timeline, state::Context& context) {
  const launch::OwnCalls checked;
  CUstream stream = stream_of(timeline, context);
  if (const CUresult result = cuCtxPushCurrent_v2(context.held().value); result != CUDA_SUCCESS)
    return result;
  const CUresult result = stream != nullptr ? cuStreamSynchronize(stream) : cuCtxSynchronize();
  CUcontext popped = nullptr;
  cuCtxPopCurrent_v2(&popped);
  return result;
}

/// Work on other streams that the first has not waited for.
CUresult wait_for_strays(const launch::Custody& custody) {
  CUresult first_error = CUDA_SUCCESS;
  if (custody.unfinished().empty()) return first_error;
  for (state::Context* context : state::Context::all_active()) {
    launch::draw_conclusions(context->schedule.timelines());
    for (const auto& stray : custody.unfinished()) {
      const CUresult result =
          &stray->schedule == &context->schedule ? wait_for(*stray, *context) : CUDA_SUCCESS;
      if (first_error == CUDA_SUCCESS) first_error = result;
    }
  }
  return first_error;
}

Failure failure_for(const launch::Custody::Complaint& complaint) {
  const auto& [call, result, event] = complaint;
  if (!event || event->kind == report::Event::Kind::out_of_memory)
    return failure_of(result, fmt::format("the work's call of {} failed", call), event);
  return {UNSTICK_LAUNCH_REFUSED,
          report::printable(
              fmt::format("{} was refused: {}", event->kernel.value_or("the code"), event->refusal.reason)),
          event};
}

}  // namespace

void enter_context() {
  const state::Thread& thread = state::Thread::self();
  if (thread.active_context() != nullptr) return;
  if (thread.context() != nullptr &&
      thread.context() != state::Context::find_primary(thread.context()->device()))
    throw invalid("the current context has been destroyed, or is a green one");
  CUcontext primary = nullptr;
  check(cuInit(0), "CUDA can't start");
  check(cuDevicePrimaryCtxRetain(&primary, thread.context() != nullptr ? thread.context()->device() : 0),
        "no context can be made");
  check(cuCtxSetCurrent(primary), "no context can be made current");
}

Lane::Lane(CUstream stream) : stream_(stream) {
  enter_context();
  bool is_capturing = false;
  const auto find = [&] {
    state::Stream* known = state::Stream::find({stream}, false);
    if (known == nullptr) return;
    context_ = &known->context();
    is_capturing = shim::is_capturing(*known);
    if (!is_capturing) launch::tracker().renew(known->timeline()->marks, launch::Queuer::self().marks);
  };
  check(as_driver_call(find), "the GPU is not usable");
  if (context_ == nullptr)
    throw invalid("the stream has been destroyed, or is none, or is a green context's");
  if (is_capturing) throw invalid("the stream is being captured, so its work can't be waited for");
  lifetime_ = context_->lifetime();
  check(synchronise(stream), "nothing was started, since earlier work on the stream failed");
  told_ = errors_so_far().errors_given;
}

std::optional<Failure> Lane::told_of_other_work() const {
  if (errors_so_far().errors_given == told_) return std::nullopt;
  return failure_of(static_cast<CUresult>(errors_so_far().last_given),
                    "other work that it waited for was lost");
}

std::optional<Lane::Setback> Lane::run(FunctionRef<int()> piece) const {
  const uint64_t told_before = errors_so_far().errors_given;
  const uint64_t restarts_before = recovery::restarts();
  const launch::Custody custody;
  const int returned = [&]() noexcept { return piece(); }();
  const CUresult on_stream = synchronise(stream_);
  const CUresult elsewhere = wait_for_strays(custody);

  if (const CUresult loss = custody.loss(); loss != CUDA_SUCCESS)
    return Setback{failure_of(loss, "the work was lost", custody.cause()), loss};
  // The piece may have ignored the wait that told it.
  if (errors_so_far().errors_given != told_before) return Setback{told_of_other_work().value()};
  if (const CUresult waited = on_stream != CUDA_SUCCESS ? on_stream : elsewhere; waited != CUDA_SUCCESS)
    return Setback{.failure = failure_of(waited, "the work failed"),
                   .may_run_on = !custody.unfinished().empty()};
  if (has_ended()) return Setback{{UNSTICK_FAILED, "the context was ended during the work"}};
  // Ending a context wipes out the record of the work that it had lost.
  if (recovery::is_stuck() || recovery::restarts() != restarts_before)
    return Setback{{UNSTICK_FAULT, "a fault during the work was not recovered",
                    report::journal::latest_fault_or_deadline()}};
  if (custody.complaint())
    return Setback{.failure = failure_for(*custody.complaint()), .complaint = custody.complaint()};
  if (returned != 0) return Setback{{UNSTICK_FAILED, fmt::format("the work failed with error {}", returned)}};
  return std::nullopt;
}

std::optional<Lane::Setback> Lane::run_work(FunctionRef<int()> piece) const {
  using launch::Custody;
  // Asked within the new custody, which a fault from then on will reach.
  std::optional<Setback> setback = run([&] { return Custody::innermost_lost() == nullptr ? piece() : 0; });
  const Custody* outer = Custody::innermost_lost();
  if (outer == nullptr) return setback;
  return Setback{.failure = failure_of(outer->loss(), "the work around it was lost", outer->cause()),
                 .may_run_on = setback && setback->may_run_on};
}

}  // namespace unstick::api
