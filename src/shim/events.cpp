#include "shim/events.hpp"

#include "launch/progress.hpp"
#include "shim/work.hpp"
#include "state/event_times.hpp"

namespace unstick::shim {
namespace {

namespace event_times = state::event_times;
using launch::tracker;
using state::Event;

Event* find(CUevent event) { return registry<Event>().find({event}); }

state::Context* context_or_current(CUcontext context) {
  return context != nullptr ? registry<state::Context>().find({context}) : state::Thread::self().context();
}

void note_created(CUevent& event, unsigned flags) {
  state::Context* context = state::Thread::self().active_context();
  if (context == nullptr) return;
  event = registry<Event>().add(std::make_shared<Event>(event, *context, flags)).held().value;
}

void note_shared(const Site& site, CUevent event) {
  const uint64_t key = address_of(find(event));
  if (!state::uncarried::is_held(Kind::ipc, key)) state::uncarried::hold(Kind::ipc, key, site.symbol.name());
}

void note_wait(state::Timeline& waiter, Event& event) {
  launch::note_dependency(waiter, event.milestone);
  put_behind(waiter, event.milestone.marks);
}

void share_fate(Event& event, lost_work::Cover behind, state::Stream* stream = nullptr,
                bool may_not_be = false) {
  state::captures::forget(event);
  // A custody's loss leaves no mark on the stream for the event to inherit.
  const CUresult lost_try = launch::Custody::current_loss();
  tracker().record(event.milestone.marks, behind, launch::Queuer::self().marks, lost_try, may_not_be);
  const bool is_dropped = stream != nullptr && tracker().dropping(stream->timeline()->marks) != 0;
  event_times::note_recorded(event, stream, lost_try == CUDA_SUCCESS && !is_dropped);
}

/// For a record that is captured into `stream`'s graph, or (if that is null) is behind untracked work.
void note_off_timeline(Event& event, state::Stream* stream) {
  state::captures::forget(event);
  if (stream != nullptr) state::captures::note_recorded(event, *stream);
  launch::note_loose_record(event.milestone, stream == nullptr);
  tracker().record(event.milestone.marks, {}, launch::Queuer::self().marks);
  event_times::note_recorded(event, nullptr, true);
}

}  // namespace

void note_recorded_by_work(const Site& site, Event& event, state::Stream* stream, bool may_not_be) {
  if (stream == nullptr || is_capturing(*stream)) return note_off_timeline(event, stream);
  if (site.was_refused()) {
    event_times::note_recorded(event, stream, false);
    return tracker().refuse_record(event.milestone.marks, stream->timeline()->marks.context,
                                   launch::Queuer::self().marks);
  }
  launch::note_record_within(event.milestone, stream->timeline());
  if (event.is_timed()) event_times::prepare(*stream);
  share_fate(event, stream->timeline()->marks, stream, may_not_be);
}

CUresult create_event(Target<CUevent*, unsigned> target, CUevent* event, unsigned flags) {
  const CUresult result = target.raw(event, flags);
  if (result == CUDA_SUCCESS) note_created(*event, flags);
  return result;
}

CUresult destroy_event(Target<CUevent> target, CUevent event) {
  if (Event* known = find(event)) event_times::stop_reading(*known);
  return registry<Event>().destroy(
      {event}, [&](CUevent real) { return target.raw(real); },
      [](Event& gone) {
        state::uncarried::release(Kind::ipc, address_of(&gone));
        state::captures::forget(gone);
        event_times::forget(gone);
      });
}

CUresult share_event(Target<CUipcEventHandle*, CUevent> target, CUipcEventHandle* handle, CUevent event) {
  const CUresult result = target(handle, event);
  if (result == CUDA_SUCCESS) note_shared(target.site, event);
  return result;
}

CUresult open_shared_event(Target<CUevent*, CUipcEventHandle> target, CUevent* event,
                           CUipcEventHandle handle) {
  const CUresult result = target.raw(event, handle);
  if (result != CUDA_SUCCESS) return result;
  note_created(*event, CU_EVENT_INTERPROCESS | CU_EVENT_DISABLE_TIMING);
  note_shared(target.site, *event);
  return result;
}

CUresult elapsed_time(Target<float*, CUevent, CUevent> target, float* milliseconds, CUevent start,
                      CUevent end) {
  const auto in_driver = [&] { return target(milliseconds, start, end); };
  Event* first = find(start);
  Event* last = find(end);
  if (first == nullptr || last == nullptr) return in_driver();
  const CUresult result = event_times::elapsed(milliseconds, *first, *last, in_driver);
  if (driver::is_sticky(result)) return result;
  const CUresult told = tell(target.site, last->milestone.marks, Wait::event);
  return told != CUDA_SUCCESS ? told : result;
}

CUresult record_event(const Site& site, CUevent event, CUstream stream, unsigned flags,
                      FunctionRef<CUresult()> in_driver) {
  Event* known = find(event);
  state::Stream* queue = state::Stream::find({stream}, site.per_thread);
  if (known == nullptr) return in_driver();

  const launch::Turn turn(queue != nullptr ? queue->timeline().get() : nullptr);
  event_times::stop_reading(*known);
  if (known->is_timed() && queue != nullptr && !is_capturing(*queue)) event_times::prepare(*queue);
  // Unlike other work it is safe to do again, so a sticky error here loses nothing.
  const state::Tick begun = launch::tick();
  if (const CUresult result = in_driver(); result != CUDA_SUCCESS) return result;
  if ((flags & CU_EVENT_RECORD_EXTERNAL) != 0) {
    // This only adds a node. Until the graph is launched, the event stands for the work that it stood for.
    state::captures::forget(*known);
    known->milestone.recorded_unseen = true;
    event_times::note_recorded(*known, nullptr, true);
  } else if (queue == nullptr || is_capturing(*queue)) {
    note_off_timeline(*known, queue);
  } else {
    launch::note_record(known->milestone, queue->timeline(), begun);
    share_fate(*known, queue->timeline()->marks, queue);
  }
  return CUDA_SUCCESS;
}

CUresult await_event(Target<CUstream, CUevent, unsigned> target, CUstream stream, CUevent event,
                     unsigned flags) {
  state::Stream* waiter = state::Stream::find({stream}, target.site.per_thread);
  const MayHoldUp may_hold_up(waiter);
  const CUresult result = target(stream, event, flags);
  Event* known = find(event);
  if (result != CUDA_SUCCESS || waiter == nullptr || known == nullptr) return result;
  if (is_capturing(*waiter)) {
    state::captures::note_joined(*waiter);
  } else {
    note_wait(*waiter->timeline(), *known);
  }
  return result;
}

CUresult record_context(Target<CUcontext, CUevent> target, CUcontext context, CUevent event) {
  const CUresult result = target(context, event);
  state::Context* source = context_or_current(context);
  Event* known = find(event);
  if (result != CUDA_SUCCESS || known == nullptr || source == nullptr) return result;
  launch::note_loose_record(known->milestone, true);
  share_fate(*known, source->schedule.marks);
  return result;
}

CUresult record_green_context(Target<CUgreenCtx, CUevent> target, CUgreenCtx context, CUevent event) {
  const CUresult result = target(context, event);
  if (Event* known = find(event); known != nullptr && result == CUDA_SUCCESS)
    note_off_timeline(*known, nullptr);
  return result;
}

CUresult await_in_context(Target<CUcontext, CUevent> target, CUcontext context, CUevent event) {
  const CUresult result = target(context, event);
  state::Context* waiter = context_or_current(context);
  Event* known = find(event);
  if (result != CUDA_SUCCESS || known == nullptr || waiter == nullptr) return result;
  for (const auto& timeline : waiter->schedule.timelines()) note_wait(*timeline, *known);
  return result;
}

}  // namespace unstick::shim
