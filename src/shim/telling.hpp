#pragma once

#include <optional>

#include "launch/custody.hpp"
#include "launch/queuer.hpp"
#include "shim/gate.hpp"

/// Gives the program's calls the errors of lost work. The tracker says which calls cover any, and the call's
/// audience whether an error would reach the program.
namespace unstick::shim {

enum class Wait {
  synchronise,  ///< For a stream or a context.
  query,        ///< Of a stream.
  event,
  copy,  ///< Or anything else that would hand out the results itself.
  free,
};

namespace detail {
CUresult tell(Site& site, lost_work::Cover cover, Wait wait);
std::optional<CUresult> admit_in_custody(Site& site, state::Timeline& timeline);
CUresult turn_away(Site& site, state::Timeline& timeline, lost_work::Admission admission);
}  // namespace detail

/// The error that a wait for `cover` must return, if any.
inline CUresult tell(Site& site, lost_work::Cover cover, Wait wait) {
  if (launch::Custody::current_loss() == CUDA_SUCCESS &&
      launch::tracker().peek(cover, launch::Queuer::self().marks, site.began) == 0) [[likely]] {
    return CUDA_SUCCESS;
  }
  return detail::tell(site, cover, wait);
}

/// Nothing if the call's work may be queued, and otherwise what the call returns.
inline std::optional<CUresult> admit(Site& site, state::Timeline& timeline) {
  if (launch::Custody::current() != nullptr) [[unlikely]] {
    return detail::admit_in_custody(site, timeline);
  }
  const lost_work::Admission admission =
      launch::tracker().admit(timeline.marks, launch::Queuer::self().as_owner(), !site.only_reads);
  if (admission.kind == lost_work::Admission::run) [[likely]] {
    return std::nullopt;
  }
  return detail::turn_away(site, timeline, admission);
}

/// The same for work that calls the program back, which must not happen behind lost work. A program may be
/// waiting for nothing else, so it gets the error at once. `function` is null for a graph.
std::optional<CUresult> admit_host_work(Site& site, state::Timeline& timeline, CUhostFn function, void* data);

/// The work that this thread has just queued will not all run, though nothing has faulted.
void lose_work(state::Timeline& timeline, CUresult error);

/// The later work of `timeline` is behind `source`. See `Tracker::follow`.
inline void put_behind(state::Timeline& timeline, lost_work::Cover source, bool is_only_order = false) {
  if (launch::Custody::current_loss() == CUDA_SUCCESS)
    launch::tracker().follow(timeline.marks, source, launch::Queuer::self().marks, is_only_order);
}

/// Runs any call once there has been a fault. It returns an error that an earlier call's caller ignored.
CUresult after_fault(Site& site, FunctionRef<CUresult()> body);

}  // namespace unstick::shim
