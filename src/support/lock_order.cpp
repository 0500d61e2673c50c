#include "support/lock_order.hpp"

#include <cstdio>
#include <cstdlib>

namespace unstick {
namespace {

// Plain values, since the driver's threads and exit handlers take locks too.
thread_local short locks_held[static_cast<int>(LockKind::count)];
thread_local int last_held = 0;

bool may_nest(LockKind kind) { return kind == LockKind::building_stream || kind == LockKind::held_by_fork; }

}  // namespace

void check_lock_order(LockKind kind) {
  if (static_cast<int>(kind) > last_held || locks_held[last_held] == 0) return;
  if (static_cast<int>(kind) == last_held && may_nest(kind)) return;
  std::fprintf(stderr, "unstick: internal error: LockKind %d is taken while LockKind %d is held\n",
               static_cast<int>(kind), last_held);
  std::abort();
}

void count_lock(LockKind kind, int change) {
  const int place = static_cast<int>(kind);
  locks_held[place] += change;
  if (place > last_held) last_held = place;
  while (last_held > 0 && locks_held[last_held] == 0) --last_held;
}

}  // namespace unstick
