#include "lost_work/progress.hpp"

#include <algorithm>
#include <utility>

#include "lost_work/attempt_scope.hpp"
#include "lost_work/queuer.hpp"

namespace unstick::lost_work {
namespace {

using objects::confirm;
using objects::finished_before;

void stamp(Timeline& timeline, Tick at) {
  timeline.last_work.raise(at);
  if (AttemptScope* scope = AttemptScope::current()) [[unlikely]] {
    scope->record_work(timeline, at);
  } else {
    timeline.last_public.raise(at);
  }
}

/// Returns whether anything was learnt.
bool pass_back(const Timeline& waiter, const Timeline::Dependency& dependency) {
  const auto source = dependency.on.lock();
  if (!source || !dependency.is_proof || dependency.stamp >= finished_before(waiter) ||
      dependency.begun <= finished_before(*source)) {
    return false;
  }
  confirm(*source, dependency.begun, dependency.begun);
  return true;
}

/// One dependency of each kind for each stream is enough, once what the older one has shown is passed on.
void add_dependency(Timeline& waiter, const objects::Position& awaited, Tick at, bool is_proof) {
  if (!awaited.timeline || awaited.timeline.get() == &waiter) return;
  const auto is_alike = [&](const Timeline::Dependency& each) {
    return each.is_proof == is_proof && each.on.lock() == awaited.timeline;
  };
  const std::lock_guard lock(waiter.mutex);
  std::erase_if(waiter.dependencies, [&](const Timeline::Dependency& each) {
    if (!is_alike(each)) return each.on.expired();
    pass_back(waiter, each);
    return each.begun <= awaited.begun;
  });
  if (std::none_of(waiter.dependencies.begin(), waiter.dependencies.end(), is_alike))
    waiter.dependencies.push_back({awaited.timeline, awaited.begun, at, is_proof});
}

}  // namespace

Tick record_work(Timeline& timeline, Tick begun, Tick at) {
  if (AttemptScope::current() == nullptr) [[likely]] {
    timeline.last_ordinary.raise(at);
    Queuer::self().record_work(timeline, at);
  } else {
    stamp(timeline, at);
    timeline.last_effect.raise(at);
  }
  timeline.last_begun.raise(begun);
  return at;
}

void stamp_record(objects::EventProgress& event, const std::shared_ptr<Timeline>& timeline, Tick begun) {
  // Stamped just before its own tick, so that a wait for the event covers the record itself.
  stamp(*timeline, begun - 1);
  timeline->last_begun.raise(begun);
  const std::lock_guard lock(event.mutex);
  event.position = {timeline, begun, now()};
  event.pending = true;
}

void stamp_record_within(objects::EventProgress& event, const std::shared_ptr<Timeline>& timeline) {
  const std::lock_guard lock(event.mutex);
  event.recorded_unseen = true;
  event.position = {timeline, tick(), now(), true};
  event.pending = true;
}

void stamp_loose_record(objects::EventProgress& event, bool pending) {
  const std::lock_guard lock(event.mutex);
  event.position = {nullptr, tick(), now()};
  event.pending = pending;
}

void record_latest_work(objects::EventProgress& progress, const std::shared_ptr<Timeline>& timeline) {
  const Tick at = timeline->last_public.get();
  tick();  // Later work on the stream must not share the position.
  const std::lock_guard lock(progress.mutex);
  progress.position = {timeline, at + 1, at};
  progress.pending = true;
}

void record_dependency(Timeline& waiter, objects::EventProgress& event) {
  std::unique_lock event_lock(event.mutex);
  const objects::Position awaited = event.position;
  const bool is_unseen = event.recorded_unseen;
  const bool is_done =
      !is_unseen &&
      (!event.pending || (awaited.timeline && awaited.ended < finished_before(*awaited.timeline)));
  event_lock.unlock();
  // Even a wait for nothing on the legacy stream puts the blocking streams in order.
  if (is_done && waiter.order != Timeline::Order::legacy) return;

  const Tick at = now();
  if (is_done) return stamp(waiter, at);
  stamp(waiter, at);
  if (AttemptScope::current() == nullptr) Queuer::self().record_work(waiter, at);
  // There is no telling whether the event will turn out to be lost.
  if (is_unseen || !awaited.timeline) waiter.last_effect.raise(at);
  add_dependency(waiter, awaited, at, !is_unseen);
}

void record_order(Timeline& waiter, objects::EventProgress& earlier) {
  std::unique_lock lock(earlier.mutex);
  const objects::Position awaited = earlier.pending ? earlier.position : objects::Position();
  lock.unlock();
  add_dependency(waiter, awaited, now(), false);
}

void StreamWait::succeeded() const { confirm(timeline_, begun_, last_begun_); }

EventWait::EventWait(objects::EventProgress& event) : event_(event) {
  const std::lock_guard lock(event.mutex);
  if (event.pending) position_ = event.position;
}

void EventWait::succeeded() const {
  const std::lock_guard lock(event_.mutex);
  // After a new record, there is no knowing which one the driver waited for.
  if (event_.position.begun != position_.begun || event_.recorded_unseen) return;
  event_.pending = false;
  if (position_.timeline) confirm(*position_.timeline, position_.begun, position_.begun);
}

void draw_conclusions(const std::vector<std::shared_ptr<Timeline>>& timelines) {
  // What is learnt of one stream is passed back at once, so a chain takes one round. Only the legacy stream's
  // implicit order needs another.
  for (bool learnt = true; std::exchange(learnt, false);) {
    for (std::vector<std::shared_ptr<Timeline>> due = timelines; !due.empty();) {
      const std::shared_ptr<Timeline> timeline = std::move(due.back());
      due.pop_back();
      objects::Watermark& ordered = timeline->progress.ordered_finished;
      const Tick begun = timeline->last_begun.get();
      if (timeline->order == Timeline::Order::legacy && !objects::is_unfinished(*timeline) &&
          ordered.get() < begun) {
        ordered.raise(begun);
        learnt = true;
      }
      const std::lock_guard lock(timeline->mutex);
      for (const Timeline::Dependency& each : timeline->dependencies) {
        std::shared_ptr<Timeline> source = each.on.lock();
        if (!source || !pass_back(*timeline, each)) continue;
        learnt = true;
        due.push_back(std::move(source));
      }
    }
  }
}

}  // namespace unstick::lost_work
