#pragma once

#include "objects/core/timeline.hpp"

/// What has been queued, and what waits have shown to be finished. Nothing here asks the GPU, so work counts
/// as unfinished until a successful wait has covered it. A fault loses whatever is unfinished then.
///
/// Each stream has a `Timeline`. Its waits for events are kept as dependencies, so that a wait on one stream
/// also confirms the work of others that had to run first.
///
/// A wait ticks the clock before it reaches the driver, and work is stamped with a reading taken after it has
/// been queued. So a stamp below a wait's tick proves that the work was queued before the wait began.
namespace unstick::lost_work {

using objects::Tick;
using objects::Timeline;

using objects::now;
using objects::tick;

/// For work that is about to be queued. Only its order with the legacy stream needs a tick.
inline Tick begin_work(const Timeline& timeline) {
  const Tick reading = now();
  if (timeline.order == Timeline::Order::independent) return reading;
  return timeline.order == Timeline::Order::blocking && timeline.progress.legacy->last_work.get() < reading
             ? reading
             : tick();
}

/// The driver has been given work that began at `begun`. Returns its stamp.
Tick record_work(Timeline& timeline, Tick begun, Tick at = now());

void stamp_record(objects::EventProgress& event, const std::shared_ptr<Timeline>& timeline, Tick begun);

/// Work just queued or dropped on `timeline` records the event on its way. A wait for it confirms nothing.
void stamp_record_within(objects::EventProgress& event, const std::shared_ptr<Timeline>& timeline);

/// An event now stands for work that is on no one timeline, or, unless `pending`, for no work.
void stamp_loose_record(objects::EventProgress& event, bool pending);

/// `progress` now stands for the work that was last queued on `timeline` outside an `AttemptScope`.
void record_latest_work(objects::EventProgress& progress, const std::shared_ptr<Timeline>& timeline);

void record_dependency(Timeline& waiter, objects::EventProgress& event);

/// The work that is about to be queued on `waiter` comes after `earlier`. The end of that work confirms
/// nothing.
void record_order(Timeline& waiter, objects::EventProgress& earlier);

/// Made before a wait reaches the driver. Call `succeeded` if the driver says that the work has finished.
class StreamWait {
 public:
  explicit StreamWait(Timeline& timeline) : timeline_(timeline), last_begun_(timeline.last_begun.get()) {}
  void succeeded() const;

 private:
  Timeline& timeline_;
  const Tick last_begun_;
  const Tick begun_ = tick();
};

class EventWait {
 public:
  explicit EventWait(objects::EventProgress& event);
  void succeeded() const;

 private:
  objects::EventProgress& event_;
  objects::Position position_;
};

/// Works out all that follows from the waits so far, through the streams' dependencies on each other.
void draw_conclusions(const std::vector<std::shared_ptr<Timeline>>& timelines);

}  // namespace unstick::lost_work
