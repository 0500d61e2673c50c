#pragma once

#include "launch/log.hpp"
#include "launch/trace.hpp"
#include "launch/turn.hpp"
#include "shim/policy.hpp"
#include "shim/telling.hpp"
#include "state/constants.hpp"

/// Calls that queue work on a stream, and calls that wait for it.
namespace unstick::shim {

bool driver_says_capturing(state::Stream& stream);
inline bool is_capturing(state::Stream& stream) {
  return state::captures::any_open() && driver_says_capturing(stream);
}

/// Has the driver queue some work, unless it is behind lost work. `stream` is null if it is not tracked.
/// `queued` is told the stamp of work that may have run, and whether the call returned a sticky error.
CUresult queue(Site& site, state::Stream* stream, FunctionRef<CUresult()> submit);

template <class Submit, class Queued>
CUresult queue(Site& site, state::Stream* stream, const Submit& submit, const Queued& queued) {
  site.is_work = true;
  if (stream == nullptr || is_capturing(*stream)) return submit();
  state::Timeline& timeline = *stream->timeline();
  const launch::Turn turn(&timeline);
  if (site.has_queued) return CUDA_SUCCESS;
  if (const std::optional<CUresult> turned_away = admit(site, timeline)) [[unlikely]] {
    return *turned_away;
  }

  // Work that comes back with a sticky error may have run, so it counts as lost and is never run again.
  // Asking first spares an idle stream that fate when the fault is another's.
  if (!state::is_unfinished(timeline)) {
    if (const CUresult health = driver::probe(); driver::is_sticky(health)) return health;
  }
  const state::Tick begun = launch::begin_work(timeline);
  const CUresult result = submit();
  if (result == CUDA_SUCCESS) state::constants::follow_writes(*stream, site.is_graph_launch);
  if (result == CUDA_SUCCESS || driver::is_sticky(result)) {
    site.has_queued = true;
    const state::Tick stamp = launch::note_work(timeline, begun);
    if (result != CUDA_SUCCESS) timeline.met_fault.raise(stamp);
    queued(stamp, result != CUDA_SUCCESS);
  }
  return result;
}

/// Has `submit` queue one launch, between its marks if it is traced.
template <class Submit>
CUresult traced(state::Stream* stream, state::Footprint& footprint, const Submit& submit) {
  if (!launch::trace::is_on()) return submit();
  if (stream != nullptr)
    return is_capturing(*stream) ? submit() : launch::trace::mark(*stream, footprint, submit);
  const CUresult result = submit();
  if (result == CUDA_SUCCESS)
    launch::trace::note_gap("unstick doesn't follow its stream, as with a green context's");
  return result;
}

/// As `queue`, for a kernel or a graph. If it may have run, it is stamped and logged.
template <class Submit>
CUresult queue_launch(Site& site, state::Stream* stream, state::Footprint& footprint, const Submit& submit) {
  return queue(site, stream, submit, [&](state::Tick stamp, bool refused) {
    footprint.launch.stamp = stamp;
    footprint.launch.refused = refused && (!footprint.has_begun || launch::launches_block());
    launch::log(*stream->timeline(), footprint);
  });
}

/// For queueing work that may take any time. It waits for its turn first, or it would hold up the slices'
/// marks.
struct MayHoldUp {
  explicit MayHoldUp(state::Stream* stream)
      : turn(stream != nullptr ? stream->timeline().get() : nullptr), hold_up(stream) {}

  launch::Turn turn;
  launch::trace::HoldUp hold_up;
};

CUresult wait_for_stream(Target<CUstream> target, CUstream stream);
CUresult wait_for_event(Target<CUevent> target, CUevent event);
CUresult wait_for_context(Site& site, state::Context* context, FunctionRef<CUresult()> wait);

/// Waits for all of a context's work, for unstick's own sake: it tells nobody.
CUresult finish_work(state::Context& context);

struct Queues : Policy {
  template <class... Args>
  static CUresult run(Target<Args...> target, Args... args) {
    state::Stream* stream = state::Stream::find({first_of<CUstream>(args...)}, target.site.per_thread);
    const MayHoldUp may_hold_up(stream);
    return queue(target.site, stream, [&] { return target(args...); });
  }
};

/// The context whose work a free of this waits for.
state::Context* context_to_free(uint64_t address);

/// In plain CUDA it waits for the context's work. Whatever it frees is freed even if it returns the error.
template <class Base>
struct Frees : Base {
  template <class What>
  static CUresult run(Target<What> target, What what) {
    state::Context* context = context_to_free(as_key(what));
    const CUresult result = Base::run(target, what);
    return result == CUDA_SUCCESS && context != nullptr
               ? tell(target.site, context->schedule.marks, Wait::free)
               : result;
  }
};

struct WaitsForContext : Policy {
  template <class... Args>
  static CUresult run(Target<Args...> target, Args... args) {
    CUcontext given = first_of<CUcontext>(args...);
    state::Context* context =
        given != nullptr ? registry<state::Context>().find({given}) : state::Thread::self().context();
    return wait_for_context(target.site, context, [&] { return target(args...); });
  }
};

}  // namespace unstick::shim
