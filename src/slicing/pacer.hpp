#pragma once

#include <deque>
#include <functional>
#include <map>

#include "objects/code/timings.hpp"
#include "objects/core/thread.hpp"
#include "support/mutex.hpp"

/// Pacing and slicing keep the GPU's queued work within a budget of time, so that a watchdog has no cause to
/// fire. The budget comes from `--slice`, or from the device having a watchdog.
///
/// Pacing holds a launch back until the work that is queued is expected to fit in the budget. Slicing is for
/// a launch of several waves that may not fit by itself: its kernel is compiled again from PTX as a
/// `Variant`, and run over consecutive ranges of the grid, which a `SlicePlan` sizes. A timeout discards all
/// forecasts, so such launches are then sliced until they have been timed again.
namespace unstick::slicing {

using objects::Duration;

/// Times the launches of one context with events, and holds the program back while too much is queued. No
/// wait here is for good, since the work may itself be waiting for what the program does next. A sticky error
/// is thrown, as a `driver::Failure`.
class Pacer {
 public:
  static std::optional<Duration> budget_for(CUdevice device);

  /// The program has made a context. The context gets a pacer if its device has a budget.
  static void record_context(objects::Context& context);

  /// The driver is about to end the context, and its events with it.
  static void forget(const objects::Context& context);

  static Pacer* of(const objects::Context& context) {
    return is_any.load(std::memory_order_relaxed) ? find(context) : nullptr;
  }

  /// Takes the times of all that has finished, in any context.
  static void after_good_wait() {
    if (is_any.load(std::memory_order_relaxed)) collect_all();
  }

  Pacer(objects::Context& context, Duration allowed) : budget(allowed), context_(context) {}

  /// What a launch counts for. Any two launches fit, so that the GPU always has its next.
  Duration weight_of(std::optional<Duration> expected) const {
    return std::min(expected.value_or(budget), budget / 2);
  }

  void wait_for_room(const objects::Stream& stream, Duration weight);

  /// False if nothing has finished for `patience`. Until something does, the pacer is then stalled.
  bool wait_until(FunctionRef<bool()> is_done, Duration patience);
  bool is_stalled();

  /// Whether some work that has stalled the pacer is still unfinished.
  bool is_any_stuck();
  void mark_stalled();

  /// Has `submit` queue some work between two events. If the work `is_timed`, `finished` is given the time
  /// later, by any thread. Both `finished` and `is_done` are called under the pacer's lock.
  using Finished = std::function<void(Duration)>;
  struct Timed {
    CUresult result;
    bool is_timed;
  };
  Timed time(objects::Stream& stream, Duration weight, Finished finished, FunctionRef<CUresult()> submit);

  const Duration budget;

 private:
  struct Entry {
    CUevent start;
    CUevent end;
    Duration weight;
    Finished finished;
  };
  struct Queue {
    std::deque<Entry> entries;
    Duration weight{};
    bool is_excused = false;  ///< The first entry has stalled the pacer, so no entry counts.
  };

  static Pacer* find(const objects::Context& context);
  static void collect_all();

  /// Each of these needs the lock.
  void catch_up();
  void stall();
  void collect();
  CUevent take_event();

  static inline std::atomic<bool> is_any = false;

  objects::Context& context_;
  Mutex<LockKind::pacer> mutex_;  // For what follows.
  driver::Generation generation_ = driver::generation();
  uint64_t lifetime_ = context_.lifetime();
  std::map<std::shared_ptr<objects::Timeline>, Queue> queues_;
  std::vector<CUevent> idle_events_;
  uint64_t finished_ = 0;
  bool is_stalled_ = false;
};

/// How long a launch may keep the program waiting with nothing to show. Work that is waiting for the program
/// is running all that time, so the patience is well within any deadline.
Duration patience_for(const objects::Context& context);

/// Each is false if the work has not finished within the patience. Loading a module would wait for all of a
/// context's work without limit.
bool wait_for_event(const objects::Context& context, CUevent event);
bool wait_until_idle(objects::Context& context);

}  // namespace unstick::slicing
