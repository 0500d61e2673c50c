#pragma once

#include "state/timeline.hpp"

/// Who is owed an error. A fault opens a `Loss` on each stream with unfinished work. While it is open,
/// threads that have not been told have their work on that stream dropped. The first wait that fails for it
/// settles it; it then remains as a debt to each other thread. One error pays all that a thread is owed.
/// Work in a `launch::Custody` is the exception.
///
/// Nothing here takes a lock unless what it looks at has an open loss.
namespace unstick::recovery::ledger {

/// The marks that one wait covers.
struct Cover {
  state::Marks* own = nullptr;
  state::Marks* implied = nullptr;
  bool owed_to_all = false;  ///< Even to a thread that started after the fault was told.
};

inline Cover cover_of(state::Timeline& stream) {
  using Order = state::Timeline::Order;
  if (stream.order == Order::legacy) return {&stream.schedule.ordered};
  return {&stream.marks, stream.order == Order::blocking ? &stream.schedule.legacy->marks : nullptr};
}
inline Cover cover_of(state::Schedule& context) { return {&context.all}; }
inline Cover cover_of(state::Milestone& event) { return {&event.marks, nullptr, event.lost}; }

/// Whether work that the calling thread queues now must be dropped. With `drops`, it counts as lost.
bool would_drop(Cover covered);
bool drops(state::Timeline& stream);

/// The work that the calling thread has just queued will not all run, though nothing has faulted.
void note_lost(state::Timeline& stream, CUresult error);

/// How many faults and partial launches there have been. Work dropped behind them doesn't count.
uint64_t mishaps();

/// The error that the calling thread is owed, if any. With `collect`, which is for waits, it counts as told.
CUresult peek(Cover covered);
CUresult collect(Cover covered);

/// Anything queued on the legacy stream puts the lost work of the blocking streams ahead of all that follows
/// it. `drops` and `note_dependency` do this themselves.
void note_queued(state::Timeline& stream);

/// An event has been recorded behind `source`.
void note_record(state::Milestone& event, Cover source);

/// An executable graph has been launched behind `source`. Its marks only grow, as each launch is behind the
/// last. Dropped work that the calling thread has been told of becomes a debt, and so drops nothing more.
void note_launch(state::Milestone& launches, Cover source);

/// A stream has been made to wait for other work.
void note_dependency(state::Timeline& waiter, Cover awaited);

/// The following are for when no other thread is inside the driver.

struct Work {
  std::vector<std::shared_ptr<state::Timeline>> streams;
  std::vector<state::Milestone*> events;
};

/// Marks all unfinished work as lost.
void note_fault(const Work& work, CUresult error);

/// A context that has been reset owes nothing, except to other threads whose own work it lost.
void forgive(state::Schedule& context);

}  // namespace unstick::recovery::ledger
