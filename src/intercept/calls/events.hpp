#pragma once

#include "intercept/policy.hpp"

namespace unstick::intercept {

CUresult create_event(Target<CUevent*, unsigned> target, CUevent* event, unsigned flags);
CUresult destroy_event(Target<CUevent> target, CUevent event);
CUresult elapsed_time(Target<float*, CUevent, CUevent> target, float* milliseconds, CUevent start,
                      CUevent end);

CUresult record_event(const Site& site, CUevent event, CUstream stream, unsigned flags,
                      FunctionRef<CUresult()> in_driver);
CUresult await_event(Target<CUstream, CUevent, unsigned> target, CUstream stream, CUevent event,
                     unsigned flags);

CUresult record_context(Target<CUcontext, CUevent> target, CUcontext context, CUevent event);
CUresult record_green_context(Target<CUgreenCtx, CUevent> target, CUgreenCtx context, CUevent event);
CUresult await_in_context(Target<CUcontext, CUevent> target, CUcontext context, CUevent event);

/// A kernel or a graph that records `event` has just been queued, captured, dropped or refused. `stream` is
/// null if untracked. With `may_not_be`, another event may be the one recorded, so the event keeps its marks.
void mark_recorded_by_work(const Site& site, objects::Event& event, objects::Stream* stream,
                           bool may_not_be = false);

struct RecordsEvent : Policy {
  template <class... Flags>
  static CUresult run(Target<CUevent, CUstream, Flags...> target, CUevent event, CUstream stream,
                      Flags... flags) {
    return record_event(target.site, event, stream, first_of<unsigned>(flags...),
                        [&] { return target(event, stream, flags...); });
  }
};

/// For a call whose event will be recorded where unstick won't see it.
struct RecordsUnseen : Policy {
  template <class... Args>
  static CUresult run(Target<Args...> target, Args... args) {
    to_driver_unseen(first_of<CUevent>(args...));
    return target(args...);
  }
};

}  // namespace unstick::intercept
