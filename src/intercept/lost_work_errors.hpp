#pragma once

#include <optional>

#include "intercept/exceptions.hpp"
#include "intercept/site.hpp"
#include "lost_work/attempt_scope.hpp"
#include "lost_work/queuer.hpp"
#include "lost_work/task_errors.hpp"

/// Gives the program's calls the errors of lost work. The tracker says which calls cover any, and the call's
/// audience whether an error would reach the program.
namespace unstick::intercept {

enum class Wait {
  synchronise,  ///< For a stream or a context.
  query,        ///< Of a stream.
  event,
  copy,  ///< Or anything else that would hand out the results itself.
  free,
};

namespace detail {
CUresult error_for_wait(Site& site, lost_work::Cover cover, Wait wait);
CUresult error_for_task(Site& site, Wait wait);
std::optional<CUresult> admit_in_attempt(Site& site, objects::Timeline& timeline);
CUresult reject_work(Site& site, objects::Timeline& timeline, lost_work::Admission admission);
}  // namespace detail

/// The error that a wait for `cover` must return, if any.
inline CUresult error_for_wait(Site& site, lost_work::Cover cover, Wait wait) {
  if (lost_work::AttemptScope::current_loss() == CUDA_SUCCESS &&
      lost_work::tracker().peek(cover, lost_work::Queuer::self().marks, site.began) == 0) [[likely]] {
    return lost_work::task_errors::is_any_owed() ? detail::error_for_task(site, wait) : CUDA_SUCCESS;
  }
  return detail::error_for_wait(site, cover, wait);
}

/// What a call returns whose own work has been lost. A library must not keep a handle or a plan that lacks
/// it.
CUresult error_for_lost_set_up(Site& site, objects::Timeline& timeline);

/// Whether the call's work may be queued. If not, `answer` is set to what the call returns. As an optional,
/// that result would cost a launch a tenth more: g++ writes it in parts and then reads it whole.
[[gnu::always_inline]] inline bool admit(Site& site, objects::Timeline& timeline, CUresult& answer) {
  if (lost_work::AttemptScope::current() != nullptr) [[unlikely]] {
    const std::optional<CUresult> rejected = detail::admit_in_attempt(site, timeline);
    if (rejected) answer = error_for_lost_set_up(site, timeline);
    return !rejected;
  }
  const lost_work::Admission admission =
      lost_work::tracker().admit(timeline.marks, lost_work::Queuer::self().as_owner(), !site.only_reads);
  if (admission.kind == lost_work::Admission::run) [[likely]] {
    return true;
  }
  answer = detail::reject_work(site, timeline, admission);
  return false;
}

/// The same for work that calls the program back, which must not happen behind lost work. A program may be
/// waiting for nothing else, and so gets the error at once. `function` is null for a graph.
std::optional<CUresult> admit_host_work(Site& site, objects::Timeline& timeline, CUhostFn function,
                                        void* data);

/// The work that this thread has just queued will not all run, though nothing has faulted.
void lose_work(objects::Timeline& timeline, CUresult error);

/// The later work of `timeline` is behind `source`. See `Tracker::follow`.
inline void put_behind(objects::Timeline& timeline, lost_work::Cover source, bool is_only_order = false) {
  if (lost_work::AttemptScope::current_loss() == CUDA_SUCCESS)
    lost_work::tracker().follow(timeline.marks, source, lost_work::Queuer::self().marks, is_only_order);
}

/// Runs any call once there has been a fault. Returns an error that an earlier call's caller ignored.
CUresult after_fault(Site& site, FunctionRef<CUresult()> body);

}  // namespace unstick::intercept
