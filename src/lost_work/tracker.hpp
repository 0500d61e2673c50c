#pragma once

#include <optional>

#include "lost_work/coverage.hpp"
#include "support/mutex.hpp"

/// Who must be given an error after a fault. The tracker calls no CUDA; `lost_work/progress.hpp` is what says
/// which work was unfinished.
///
/// A fault marks each stream and event whose work no good wait had covered. From then until a call returns
/// the error, which is the cut, all work queued in those contexts is dropped, and marks its stream too.
///
/// A wait fails if it covers a mark that its thread has not seen. A thread sees a mark when such a wait's
/// error reaches the program; a result that is discarded, or that a library swallows, is carried on to the
/// thread's next checked call instead. After the cut, a thread that has lost work has its launches refused
/// until it has seen an error.
///
/// The threads that queued a stream's lost work own the mark, and all others are bystanders. Once an error
/// has been seen and no owner is still stopped, new work on the stream lifts the mark for bystanders. An
/// event's mark goes when the event is recorded again.
namespace unstick::lost_work {

/// What the program does with a call's result.
enum class Heed { checked, doubtful, unchecked };

enum class Call {
  wait,
  free,  ///< Destructors swallow its errors, so a free settles nothing for other kinds of wait.
  work,
  other,
};

struct Admission {
  enum Kind { run, drop, refuse } kind = run;
  Error error = 0;
};

/// The work that a fault has taken.
struct Loss {
  struct OnStream {
    Stream* stream;
    Moment first;
    Moment last;
    std::vector<Thread*> owners = {};
    bool is_delivered = false;
  };
  /// The work on `stream` that was queued by `as_of`.
  struct Position {
    Stream* stream;
    Moment as_of;
  };
  /// The last time that one stream waited for another. There may have been earlier waits.
  struct Dependency {
    Position waiter;
    Position source;
  };

  std::vector<OnStream> streams;
  std::vector<Dependency> dependencies;
  std::vector<std::pair<Event*, Position>> events;  ///< The stream is null if unknown.

  /// Threads whose errors a framework delivers. Such a thread may have found its inputs good before the
  /// delivery. So a `paused` thread's work is refused until `resume`, and a `held_up` thread's until
  /// it has had the error.
  std::vector<Thread*> paused;
  std::vector<Thread*> held_up;

  /// The cut is put off until `Tracker::release`, so that nothing runs on lost results meanwhile.
  bool is_held_open = false;
};

class Tracker {
 public:
  Moment last_fault() const { return last_fault_.load(std::memory_order_acquire); }

  Error last_error();

  void add(Thread& thread);
  void remove(Thread& thread);

  void mark_lost(const Loss& loss, Error error);

  /// The thread's work on this stream can't run, though the work was not dropped or refused.
  void mark_lost(Stream& stream, Thread& thread, Error error);

  /// Makes the cut, and has the thread's work refused until it has seen an error. If `error` is 0, the last
  /// fault's error is used.
  void stop(Thread& thread, Error error);

  /// `owner` is null if the thread doesn't answer for its work. Work that is not run is marked as lost.
  /// `is_new` is false for work that only reads results.
  Admission admit(Stream& stream, Thread* owner, bool is_new) {
    if (!needs_look(stream) && (owner == nullptr || !owner->has_news.load(std::memory_order_relaxed)))
      return {};
    return admit_slowly(stream, owner, is_new);
  }

  /// New work is about to be queued, by a call that waits first.
  void renew(Stream& stream, const Thread& thread);

  /// The error with which work on this stream is being dropped, or 0.
  Error dropping(Stream& stream);

  /// The error that a wait would return. Peeking changes nothing that another thread can tell.
  Error peek(Cover cover, Thread& thread, Moment began) {
    return is_clear(cover, thread, began) ? 0 : peek_slowly(cover, thread, began);
  }

  /// The error that the call returns, if any.
  Error give(Cover cover, Thread& thread, Moment began, Call call, Heed heed);

  /// The last fault's error, for another task of a thread that has had it.
  Error give_again(Thread& thread);

  /// The status for a callback, which is the cut. The thread doesn't count as having seen the error, unless
  /// many callbacks have failed.
  Error give_to_callback(Stream& stream, Thread& thread, Moment began);

  /// The fault has been reported to the program in some other way.
  void cut();

  /// Whether a loss that is held open has reached the program. Releasing that fault's loss makes the cut.
  bool is_cut_due() const { return is_cut_due_.load(std::memory_order_relaxed); }
  void release(Moment fault);

  /// By `Thread::system_id`.
  std::vector<int> paused();
  void resume(int paused);

  /// A framework is putting the error in all the results of this thread's lost work.
  void deliver(Cover cover, Thread& thread);

  /// `lost` is set if the thread's own work ahead of the event has been lost without a mark. An event that
  /// `may_not_be` recorded keeps its marks.
  void record(Event& event, Cover source, Thread& thread, Error lost = 0, bool may_not_be = false);

  /// A launch that was to record the event has been refused. The event stays behind what it was behind.
  void refuse_record(Event& event, Context& context, Thread& thread);

  /// The stream's later work is behind `source`. An `is_only_order` dependency, as between launches of one
  /// graph, passes on no mark that has been reported and handled.
  void follow(Stream& stream, Cover source, Thread& thread, bool is_only_order = false);

  /// Work that waits for a value may be waiting for any lost work. If so the work is marked as lost, and must
  /// not run.
  bool drops_wait_for_value(Stream& stream, Thread& thread, bool is_known_lost);

  /// `thread` has ended the context. Other threads that lost work there get the error from any call.
  void forget(Context& context, Thread& thread);

  /// To any thread.
  uint64_t errors_given() const { return errors_given_; }

  /// Whether the program has yet to see an error for the last fault.
  bool is_fault_unseen();

 private:
  static bool needs_look(const Stream& stream) {
    const auto& awaits =
        stream.order == Order::legacy ? stream.context.awaits_legacy_work : stream.context.awaits_work;
    return awaits.load(std::memory_order_relaxed) || stream.is_marked.load(std::memory_order_relaxed);
  }
  static bool is_clear(Cover cover, const Thread& thread, Moment began) {
    if (thread.is_involved) return false;
    if (cover.event != nullptr) return !cover.event->is_marked;
    return cover.context == nullptr || (!(cover.stream != nullptr && cover.stream->is_marked) &&
                                        !cover.context->has_marks && began >= cover.context->last_lift);
  }

  Admission admit_slowly(Stream& stream, Thread* owner, bool is_new);
  Error peek_slowly(Cover cover, Thread& thread, Moment began);

  Mark& add_loss(Stream& stream, Thread* owner, Error error, Moment origin, Moment at);
  bool is_handled(const Mark& mark) const;
  void lift_handled(Stream& stream);
  void build_on_loss(Stream& stream, Thread& thread);
  void record_work(Stream& stream, bool is_new);
  void lift(Mark& mark, bool only_if_implied);
  void count_failure(const Link& link, Thread& thread);
  void close_loss();
  void mark_error_seen(Thread& thread, Call call);

  Mutex<LockKind::tracker> mutex_;
  std::atomic<Moment> last_fault_ = 0;
  std::atomic<bool> is_cut_due_ = false;
  std::atomic<uint64_t> errors_given_ = 0;
  bool is_held_open_ = false;
  Moment last_seen_ = 0;
  Error last_error_ = 0;
  unsigned inherited_failures_ = 0;  // Since the last fault.
  std::set<Context*> dropping_;
  std::map<ThreadId, Thread*> threads_;
  ThreadId last_thread_ = 0;
};

}  // namespace unstick::lost_work
