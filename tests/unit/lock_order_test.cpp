#include "support/lock_order.hpp"

#include <gtest/gtest.h>

namespace unstick {
namespace {

TEST(LockOrder, ALockFromFurtherUpEndsTheProcessUntilTheOtherIsReleased) {
  count_lock(LockKind::switching, 1);
  count_lock(LockKind::registry, 1);
  check_lock_order(LockKind::tracker);
  EXPECT_DEATH(check_lock_order(LockKind::heap), "is taken while");
  count_lock(LockKind::registry, -1);
  check_lock_order(LockKind::heap);
  EXPECT_DEATH(check_lock_order(LockKind::context_lifetimes), "is taken while");
  count_lock(LockKind::switching, -1);
}

TEST(LockOrder, OnlyTheListedKindsNest) {
  count_lock(LockKind::building_stream, 1);
  check_lock_order(LockKind::building_stream);
  count_lock(LockKind::tracker, 1);
  EXPECT_DEATH(check_lock_order(LockKind::tracker), "is taken while");
  count_lock(LockKind::tracker, -1);
  count_lock(LockKind::building_stream, -1);
}

}  // namespace
}  // namespace unstick
