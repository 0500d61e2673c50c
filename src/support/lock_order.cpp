#include "support/lock_order.hpp"

#include <cstdio>
#include <cstdlib>

namespace unstick {
namespace {

// Plain values, since the driver's threads and exit handlers take locks too.
thread_local short locks_held[static_cast<int>(LockKind::count)];
thread_local __uint128_t kinds_held = 0;  // A bit for each.
static_assert(static_cast<int>(LockKind::count) < 128);

bool may_nest(LockKind kind) { return kind == LockKind::building_stream || kind == LockKind::held_by_fork; }

}  // namespace

void check_lock_order(LockKind kind) {
  const int place = static_cast<int>(kind);
  if (kinds_held >> (may_nest(kind) ? place + 1 : place) == 0) return;
  int last_held = place;
  while (kinds_held >> (last_held + 1) != 0) ++last_held;
  std::fprintf(stderr, "unstick: internal error: LockKind %d is taken while LockKind %d is held\n", place,
               last_held);
  std::abort();
}

void count_lock(LockKind kind, int change) {
  const int place = static_cast<int>(kind);
  locks_held[place] += change;
  const __uint128_t bit = __uint128_t{1} << place;
  kinds_held = locks_held[place] != 0 ? kinds_held | bit : kinds_held & ~bit;
}

}  // namespace unstick
