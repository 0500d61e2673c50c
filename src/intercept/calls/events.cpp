#include "intercept/calls/events.hpp"

#include "diagnose/audience.hpp"
#include "intercept/calls/shared_events.hpp"
#include "intercept/work.hpp"
#include "lost_work/progress.hpp"
#include "objects/core/event_times.hpp"

namespace unstick::intercept {
namespace {

namespace event_times = objects::event_times;
using lost_work::tracker;
using objects::Event;

Event* find(CUevent event) { return registry<Event>().find({event}); }

objects::Context* context_or_current(CUcontext context) {
  return context != nullptr ? registry<objects::Context>().find({context})
                            : objects::Thread::self().context();
}

void record_wait(objects::Timeline& waiter, Event& event) {
  lost_work::record_dependency(waiter, event.progress);
  put_behind(waiter, event.progress.marks);
}

void share_fate(Event& event, lost_work::Cover behind, objects::Stream* stream = nullptr,
                bool may_not_be = false) {
  objects::captures::forget(event);
  // An attempt scope's loss leaves no mark on the stream for the event to inherit.
  const CUresult lost_try = lost_work::AttemptScope::current_loss();
  // Other processes can't be given the error first, so to record for them counts as new work.
  if (event.shared && stream != nullptr)
    tracker().renew(stream->timeline()->marks, lost_work::Queuer::self().marks);
  tracker().record(event.progress.marks, behind, lost_work::Queuer::self().marks, lost_try, may_not_be);
  const bool is_dropped = stream != nullptr && tracker().dropping(stream->timeline()->marks) != 0;
  event_times::mark_recorded(event, stream, lost_try == CUDA_SUCCESS && !is_dropped);
  if (event.shared) record_for_other_processes(event, stream);
}

/// For a record that is captured into `stream`'s graph, or (if that is null) is behind untracked work.
void mark_off_timeline(Event& event, objects::Stream* stream) {
  objects::captures::forget(event);
  if (stream != nullptr) objects::captures::mark_recorded(event, *stream);
  lost_work::stamp_loose_record(event.progress, stream == nullptr);
  tracker().record(event.progress.marks, {}, lost_work::Queuer::self().marks);
  event_times::mark_recorded(event, nullptr, true);
  if (event.shared && stream == nullptr) record_for_other_processes(event, nullptr);
}

}  // namespace

void mark_recorded_by_work(const Site& site, Event& event, objects::Stream* stream, bool may_not_be) {
  if (stream == nullptr || is_capturing(*stream)) return mark_off_timeline(event, stream);
  if (site.was_blocked()) {
    event_times::mark_recorded(event, stream, false);
    tracker().refuse_record(event.progress.marks, stream->timeline()->marks.context,
                            lost_work::Queuer::self().marks);
    if (event.shared) record_for_other_processes(event, stream);
    return;
  }
  lost_work::stamp_record_within(event.progress, stream->timeline());
  if (event.is_timed()) event_times::prepare(*stream);
  share_fate(event, stream->timeline()->marks, stream, may_not_be);
}

CUresult create_event(Target<CUevent*, unsigned> target, CUevent* event, unsigned flags) {
  std::shared_ptr<objects::SharedEvent> shared;
  if ((flags & CU_EVENT_INTERPROCESS) != 0) shared = objects::SharedEvent::create();
  const CUresult result = target.raw(event, flags);
  objects::Context* context = objects::Thread::self().active_context();
  if (result != CUDA_SUCCESS || context == nullptr) return result;
  const auto made = std::make_shared<Event>(*event, *context, flags);
  made->shared = std::move(shared);
  *event = registry<Event>().add(made).app_handle().value;
  return result;
}

CUresult destroy_event(Target<CUevent> target, CUevent event) {
  if (Event* known = find(event)) event_times::stop_reading(*known);
  return registry<Event>().destroy(
      {event}, [&](CUevent driver_side) { return target.raw(driver_side); },
      [](Event& gone) {
        objects::uncarried::release(Kind::ipc, address_of(&gone));
        objects::captures::forget(gone);
        event_times::forget(gone);
      });
}

CUresult elapsed_time(Target<float*, CUevent, CUevent> target, float* milliseconds, CUevent start,
                      CUevent end) {
  const auto in_driver = [&] { return target(milliseconds, start, end); };
  Event* first = find(start);
  Event* last = find(end);
  if (first == nullptr || last == nullptr) return in_driver();
  const CUresult result = event_times::elapsed(milliseconds, *first, *last, in_driver);
  if (driver::is_sticky(result)) return result;
  if (result == CUDA_ERROR_INVALID_HANDLE && diagnose::is_called_by_ddp_timer()) {
    *milliseconds = -1;
    return CUDA_SUCCESS;
  }
  const CUresult error = error_for_wait(target.site, last->progress.marks, Wait::event);
  return error != CUDA_SUCCESS ? error : result;
}

CUresult record_event(const Site& site, CUevent event, CUstream stream, unsigned flags,
                      FunctionRef<CUresult()> in_driver) {
  Event* known = find(event);
  objects::Stream* queue = objects::find_stream({stream}, site.per_thread);
  if (known == nullptr) return in_driver();

  const slicing::StreamLock stream_lock(queue != nullptr ? queue->timeline().get() : nullptr);
  event_times::stop_reading(*known);
  if (known->is_timed() && queue != nullptr && !is_capturing(*queue)) event_times::prepare(*queue);
  // Unlike other work a record is safe to do again, so a sticky error here loses nothing.
  const objects::Tick begun = lost_work::tick();
  if (const CUresult result = in_driver(); result != CUDA_SUCCESS) return result;
  if ((flags & CU_EVENT_RECORD_EXTERNAL) != 0) {
    // This only adds a node. Until the graph is launched, the event stands for the work that it stood for.
    objects::captures::forget(*known);
    known->progress.recorded_unseen = true;
    event_times::mark_recorded(*known, nullptr, true);
  } else if (queue == nullptr || is_capturing(*queue)) {
    mark_off_timeline(*known, queue);
  } else {
    lost_work::stamp_record(known->progress, queue->timeline(), begun);
    share_fate(*known, queue->timeline()->marks, queue);
  }
  return CUDA_SUCCESS;
}

CUresult await_event(Target<CUstream, CUevent, unsigned> target, CUstream stream, CUevent event,
                     unsigned flags) {
  objects::Stream* waiter = objects::find_stream({stream}, target.site.per_thread);
  Event* known = find(event);
  if (known != nullptr && known->shared && (flags & CU_EVENT_WAIT_EXTERNAL) == 0) {
    if (waiter != nullptr && await_other_process(*waiter, *known)) return CUDA_SUCCESS;
    if (const auto record = record_of_other_process(*known)) return wait_for_other_process(*record);
  }
  const MayHoldUp may_hold_up(waiter);
  const CUresult result = target(stream, event, flags);
  if (result != CUDA_SUCCESS || waiter == nullptr || known == nullptr) return result;
  if (is_capturing(*waiter)) {
    objects::captures::join(*waiter);
  } else {
    record_wait(*waiter->timeline(), *known);
  }
  return result;
}

CUresult record_context(Target<CUcontext, CUevent> target, CUcontext context, CUevent event) {
  const CUresult result = target(context, event);
  objects::Context* source = context_or_current(context);
  Event* known = find(event);
  if (result != CUDA_SUCCESS || known == nullptr || source == nullptr) return result;
  lost_work::stamp_loose_record(known->progress, true);
  share_fate(*known, source->progress.marks);
  return result;
}

CUresult record_green_context(Target<CUgreenCtx, CUevent> target, CUgreenCtx context, CUevent event) {
  const CUresult result = target(context, event);
  if (Event* known = find(event); known != nullptr && result == CUDA_SUCCESS)
    mark_off_timeline(*known, nullptr);
  return result;
}

CUresult await_in_context(Target<CUcontext, CUevent> target, CUcontext context, CUevent event) {
  Event* known = find(event);
  if (const auto record = known != nullptr ? record_of_other_process(*known) : std::nullopt)
    return wait_for_other_process(*record);
  const CUresult result = target(context, event);
  objects::Context* waiter = context_or_current(context);
  if (result != CUDA_SUCCESS || known == nullptr || waiter == nullptr) return result;
  for (const auto& timeline : waiter->progress.timelines()) record_wait(*timeline, *known);
  return result;
}

}  // namespace unstick::intercept
