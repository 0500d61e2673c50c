#pragma once

#include "state/timeline.hpp"

/// What has been queued, and what waits have shown to be finished. Nothing here asks the GPU, so work
/// counts as unfinished until a wait has covered it.
///
/// Each call ticks the clock before it reaches the driver, and work is stamped with a reading taken after.
/// So a stamp below a wait's tick proves that the work was queued before the wait began.
namespace unstick::launch {

using state::Tick;
using state::Timeline;

namespace detail {
inline std::atomic<Tick> clock = 1;
}

inline Tick tick() { return ++detail::clock; }
inline Tick now() { return detail::clock.load(); }

/// The driver has been given work that began at `begun`. Returns its stamp.
Tick note_work(Timeline& timeline, Tick begun);

void note_record(state::Milestone& event, const std::shared_ptr<Timeline>& timeline, Tick begun);

/// An event now stands for work that is on no one timeline, or (if not `pending`) for none.
void note_loose_record(state::Milestone& event, bool pending);

void note_dependency(Timeline& waiter, state::Milestone& event);

/// Made before a wait reaches the driver; `succeeded` if that then says the work has finished.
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
  explicit EventWait(state::Milestone& event);
  void succeeded() const;

 private:
  state::Milestone& event_;
  state::Position position_;
};

/// Works out all that follows from the waits so far, through the streams' dependencies on each other.
void draw_conclusions(const std::vector<std::shared_ptr<Timeline>>& timelines);

}  // namespace unstick::launch
