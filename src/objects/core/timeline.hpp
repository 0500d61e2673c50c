#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>
#include <deque>
#include <memory>
#include <vector>

#include "driver/api.hpp"
#include "objects/core/launch_log.hpp"
#include "objects/core/marks.hpp"
#include "support/mutex.hpp"

/// How far the work of each stream, event and context has come. These are only the records: `lost_work/`
/// keeps the progress and the marks.
namespace unstick::objects {

class Watermark {
 public:
  Tick get() const { return tick_.load(std::memory_order_acquire); }
  void raise(Tick to) {
    for (Tick now = get(); now < to && !tick_.compare_exchange_weak(now, to);) {
    }
  }
  void clear() { tick_.store(0, std::memory_order_release); }

 private:
  std::atomic<Tick> tick_ = 0;
};

/// Is never below its floor.
class FlooredWatermark {
 public:
  explicit FlooredWatermark(const Watermark& floor) : floor_(floor) {}

  Tick get() const { return std::max(floor_.get(), own_.get()); }
  void raise(Tick to) { own_.raise(to); }

 private:
  const Watermark& floor_;
  Watermark own_;
};

struct Timeline;
struct ContextProgress;

/// A point in a stream's work.
struct Position {
  std::shared_ptr<Timeline> timeline;
  Tick begun = 0;  ///< Read before the call that queued the work, and `ended` after.
  Tick ended = 0;
  bool is_within = false;  ///< The point is somewhere inside the last launch before `begun`.
};

/// One stream's work.
struct Timeline : std::enable_shared_from_this<Timeline> {
  using Order = marks::Order;

  struct Dependency {
    std::weak_ptr<Timeline> on;
    Tick begun = 0;  ///< The awaited position.
    Tick stamp = 0;  ///< The wait for it, in this stream.
    /// Whether the wait's end shows that all before that position has finished.
    bool is_proof = true;
  };

  Timeline(ContextProgress& owner, Order ordering);

  ContextProgress& progress;
  const Order order;

  /// The last work that counts for all the next three, as most work does. A launch then makes one atomic
  /// write.
  Watermark last_ordinary;
  FlooredWatermark last_work{last_ordinary};
  FlooredWatermark last_effect{last_ordinary};  ///< More than the record of an event, or a wait for one.
  FlooredWatermark last_public{last_ordinary};  ///< In no `lost_work::AttemptScope`.
  Watermark last_begun;
  Watermark finished;
  Watermark unlogged;     ///< The last work that may have held kernels which the log lacks.
  Watermark last_copy;    ///< The last work that was no launch, such as a copy or a fill.
  Watermark last_set_up;  ///< The last work of a library's set-up that could not be waited for.

  /// Work that came back with a sticky error. Whatever a wait says, such work is unfinished until marked
  /// lost.
  Watermark met_fault;
  marks::Stream marks;
  std::atomic<bool> is_listed = true;  ///< False for a stream that was destroyed long ago.

  const std::shared_ptr<LaunchLog> log = std::make_shared<LaunchLog>();

  Mutex<LockKind::timeline> mutex;  ///< For what follows.
  std::vector<Dependency> dependencies;
};

/// One event's latest record, or one executable graph's latest launch.
struct EventProgress {
  Mutex<LockKind::event_progress> mutex;  ///< For `position` and `pending`.
  Position position;
  bool pending = false;
  std::atomic<bool> recorded_unseen = false;  ///< A graph or a launch records the event partway through.
  std::atomic<bool> lost = false;
  marks::Event marks;
};

/// One context's work.
struct ContextProgress {
  Watermark all_finished;
  Watermark ordered_finished;  ///< For the legacy stream and those that synchronise with it.
  marks::Context marks;

  // For tracing.
  std::atomic<const Timeline*> last_ordered_launch = nullptr;
  std::atomic<int> marking = 0;          ///< Threads that are queueing a launch between its marks,
  std::atomic<int> holding_up = 0;       ///< and those that are queueing a wait.
  std::atomic<uint64_t> intrusions = 0;  ///< Waits that may have been queued between marks.

  const std::shared_ptr<Timeline> legacy = std::make_shared<Timeline>(*this, Timeline::Order::legacy);

  /// A stream's timeline stays listed for a while after `close`, since its work goes on.
  std::shared_ptr<Timeline> open(Timeline::Order order);
  void close(const std::shared_ptr<Timeline>& timeline);
  std::vector<std::shared_ptr<Timeline>> timelines();

  /// Records and waits for events don't count.
  bool has_unfinished_work();

 private:
  Mutex<LockKind::context_progress> mutex_;
  std::vector<std::shared_ptr<Timeline>> open_;
  std::deque<std::shared_ptr<Timeline>> closed_;
  /// Stand for all the closed streams that are no longer listed: blocking, then independent.
  std::array<std::shared_ptr<Timeline>, 2> forgotten_{
      std::make_shared<Timeline>(*this, Timeline::Order::blocking),
      std::make_shared<Timeline>(*this, Timeline::Order::independent)};
};

inline Timeline::Timeline(ContextProgress& owner, Order ordering)
    : progress(owner), order(ordering), marks{owner.marks, ordering} {}

/// All that was stamped `before` has finished. `reached` is when the last work known to have run began: the
/// other side of the legacy stream's implicit order had to finish first.
inline void confirm(Timeline& timeline, Tick before, Tick reached) {
  timeline.finished.raise(before);
  if (timeline.order == Timeline::Order::legacy) timeline.progress.ordered_finished.raise(before);
  if (timeline.order == Timeline::Order::blocking) timeline.progress.legacy->finished.raise(reached);
}

/// Work on `timeline` stamped before this is known to have finished.
[[gnu::always_inline]] inline Tick finished_before(const Timeline& timeline) {
  const ContextProgress& progress = timeline.progress;
  const bool is_ordered = timeline.order != Timeline::Order::independent;
  const Tick waited_for = std::max({timeline.finished.get(), progress.all_finished.get(),
                                    is_ordered ? progress.ordered_finished.get() : Tick{0}});
  const Tick met_fault = timeline.met_fault.get();
  return met_fault == 0 ? waited_for : std::min(waited_for, met_fault);
}

inline bool is_unfinished(const Timeline& timeline, Tick stamp) {
  return stamp != 0 && stamp >= finished_before(timeline);
}

inline bool is_unfinished(const Timeline& timeline) {
  return is_unfinished(timeline, timeline.last_work.get());
}

}  // namespace unstick::objects
