#include <fmt/core.h>

#include "api/attempt_stream.hpp"
#include "api/deadline.hpp"
#include "api/protection.hpp"
#include "lost_work/attempt_scope.hpp"
#include "slicing/slice_plan.hpp"

namespace unstick::api {
namespace {

/// There is nothing to roll back to, so a lost or refused chunk fails an attempt around it too.
Failure passed_on(AttemptStream::PieceFailure setback) {
  lost_work::AttemptScope* outer = lost_work::AttemptScope::current();
  if (outer != nullptr && setback.loss != CUDA_SUCCESS)
    outer->record_loss(setback.loss, setback.failure.event);
  if (outer != nullptr && setback.call_error) outer->record_call_error(*setback.call_error);
  return std::move(setback.failure);
}

}  // namespace

UNSTICK_EXPORT unstick_status unstick_for_each_chunk(uint64_t count, double budget, CUstream stream,
                                                     unstick_chunk launch, unstick_progress progress,
                                                     void* user) {
  return at_boundary([&] {
    using Clock = std::chrono::steady_clock;
    if (launch == nullptr) throw invalid("the launch is null");
    if (count > INT64_MAX) throw invalid(fmt::format("there can be 2^63 - 1 items at most, not {}", count));
    slicing::SlicePlan plan(count, count, checked_length(budget, "the budget"), std::nullopt);
    require_protection();

    // A wait after each chunk costs microseconds, and leaves the GPU idle for a watchdog to see.
    const AttemptStream work_stream(stream);
    for (uint64_t done = 0; done < count;) {
      const uint64_t size = plan.take();
      const Clock::time_point start = Clock::now();
      if (auto setback = work_stream.run_work([&] { return launch(user, done, done + size); }))
        throw passed_on(std::move(*setback));
      plan.mark_finished(size, Clock::now() - start);
      done += size;
      if (progress != nullptr && progress(user, done, count) != 0)
        throw Failure{UNSTICK_CANCELLED, fmt::format("cancelled after {} of {} items", done, count)};
    }
  });
}

}  // namespace unstick::api
