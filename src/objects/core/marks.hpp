#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <set>
#include <vector>

#include "objects/core/clock.hpp"

/// What `lost_work::Tracker` keeps for each thread, context, stream and event. The atomic members are for its
/// fast paths, and its lock guards the rest.
namespace unstick::objects::marks {

using Error = int;  ///< A `CUresult`, so 0 is none.
using Moment = Tick;
using ThreadId = uint64_t;

struct Context;
struct Mark;
struct Thread;

enum class Order { legacy, blocking, independent };

/// The work of a mark that was queued by `as_of`.
struct Link {
  std::shared_ptr<Mark> mark;
  Moment as_of = 0;
  bool is_implied = false;  ///< The mark is another stream's, covered through their context.
  Moment made = as_of;      ///< A later lift doesn't apply to the link.
};

/// The lost work on one stream, or behind one event.
struct Mark {
  /// Another mark that the stream has waited for, perhaps many times.
  struct Ahead {
    std::weak_ptr<Mark> mark;
    Moment as_of;       ///< How far the last wait reaches into that mark.
    Moment first_wait;  ///< Work queued before this is not behind that mark.
    Moment last_wait;   ///< Work queued between the two is behind some unknown part.
  };

  Error error = 0;
  Context* context = nullptr;
  Order order = Order::independent;
  bool is_event = false;
  bool is_inherited = false;  ///< The mark's work ran, but behind an event whose work did not.
  ThreadId made_by = 0;       ///< For an event of a thread that is running on: see `Thread::Course`.

  Moment origin = 0;  ///< When its fault was.
  Moment first = 0;   ///< No work queued before this is lost.
  Moment last = 0;    ///< Nor any after this, which is 0 for a mark that only leads to others.
  std::map<const Mark*, Ahead> ahead;

  /// The threads that queued the work, until each has seen the error for it. No lift applies to an owner.
  std::set<Thread*> owners;
  std::map<ThreadId, Moment> seen;
  std::map<ThreadId, Moment> given;  ///< By calls that use nothing up.

  Moment lifted = 0;
  Moment lifted_if_implied = 0;
  bool is_held = false;  ///< New work doesn't lift the mark until a wait or an event has taken it up.
  bool is_reported = false;
  bool is_delivered = false;  ///< A framework has put the error in the results, so no wait need fail.
  bool has_gone_on = false;   ///< New work has followed the mark, or an owner has seen it.
  unsigned bystanders_failed = 0;
};

struct Context {
  std::vector<std::shared_ptr<Mark>> marks;  ///< Of its streams, while they can fail a context wait.
  std::vector<std::shared_ptr<Mark>>
      lifted;  ///< For calls that began before the lift, and for what is ahead of the marks.
  bool is_dropping = false;
  Moment last_legacy_work = 0;       ///< A blocking stream is behind what the others had queued by then.
  bool has_news_for_legacy = false;  ///< A blocking stream's mark has grown since.

  std::atomic<bool> has_marks = false;
  std::atomic<bool> awaits_work = false;
  std::atomic<bool> awaits_legacy_work = false;
  std::atomic<Moment> last_lift = 0;
};

struct Stream {
  Context& context;
  const Order order;
  std::shared_ptr<Mark> mark = nullptr;
  std::atomic<bool> is_marked = false;  ///< The stream has a mark that is not lifted.
};

/// An event's latest record, or an executable graph's latest launch.
struct Event {
  std::vector<Link> behind;
  std::atomic<bool> is_marked = false;
};

struct Thread {
  /// A thread that has the error from a launch may go on with the same job. So its events are marked until
  /// one has failed another thread's wait, and after that the thread passes no older mark on, which ends any
  /// ring of streams. A wait of its own makes the thread `usual` again.
  enum class Course { usual, running_on, excused };

  ThreadId id = 0;
  int system_id = 0;
  bool is_delegate = false;  ///< The thread only works for another, which waits and so gets the error.
  std::set<std::shared_ptr<Mark>> own;
  std::map<const Context*, Moment> saw_context;

  Error pending_error = 0;  ///< Set from lost work or a given error until the thread sees an error.
  bool is_stopped = false;  ///< The thread's work is refused.
  bool is_paused = false;   ///< But only until a framework has put the error in its results.
  bool has_ignored_wait = false;
  bool had_doubt = false;
  unsigned others_failed = 0;  ///< On this thread's work, since it ignored a refusal.
  unsigned callbacks_failed = 0;
  Course course = Course::usual;
  Moment last_seen = 0;
  /// The thread's work has run behind a mark, so its events there are marked. The thread is stopped when such
  /// an event fails a wait.
  bool has_built_on_loss = false;

  bool is_unaware() const { return is_stopped || has_built_on_loss; }

  std::atomic<Error> carried = 0;  ///< Given but not seen, so any checked call returns it.
  std::atomic<bool> has_news = false;
  std::atomic<bool> is_involved = false;

  /// Only the thread itself touches these.
  uint64_t errors_given = 0;
  Error last_given = 0;
};

/// What a call waits for: a stream, an event, a whole context or nothing.
struct Cover {
  Cover() = default;
  Cover(Stream& of) : stream(&of), context(&of.context) {}
  Cover(Event& of) : event(&of) {}
  Cover(Context& of) : context(&of) {}

  Stream* stream = nullptr;
  Event* event = nullptr;
  Context* context = nullptr;
};

}  // namespace unstick::objects::marks
