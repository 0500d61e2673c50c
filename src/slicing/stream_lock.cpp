#include "slicing/stream_lock.hpp"

#include "support/immortal.hpp"
#include "support/mutex.hpp"

namespace unstick::slicing {
namespace {

struct StreamLocks {
  Mutex<LockKind::stream_locks> mutex;
  ConditionVariable ended;
  std::vector<const StreamLock*> all;  // In the order in which they were asked for.
};

thread_local bool holds_lock = false;

}  // namespace

bool StreamLock::clashes_with(const StreamLock& other) const {
  using Order = objects::Timeline::Order;
  const objects::Timeline& own = *timeline_;
  const objects::Timeline& its = *other.timeline_;
  const bool are_ordered = &own.progress == &its.progress && own.order != Order::independent &&
                           its.order != Order::independent &&
                           (own.order == Order::legacy || its.order == Order::legacy);
  return (is_alone_ || other.is_alone_) && (&own == &its || are_ordered);
}

void StreamLock::take(const objects::Timeline& timeline, bool is_alone) {
  constexpr std::chrono::seconds patience{2};
  if (holds_lock) return;
  auto& locks = immortal<StreamLocks>();
  std::unique_lock lock(locks.mutex);
  locks.all.push_back(this);
  timeline_ = &timeline;
  is_alone_ = is_alone;
  holds_lock = true;
  const auto is_behind = [&](bool only_slices) {
    return std::any_of(
        locks.all.begin(), std::find(locks.all.begin(), locks.all.end(), this),
        [&](const StreamLock* each) { return clashes_with(*each) && (each->is_alone_ || !only_slices); });
  };
  // Slicing always comes to an end, but a blocking copy may be waiting for what this thread does next.
  locks.ended.wait(lock, [&] { return !is_behind(true); });
  if (locks.ended.wait_for(lock, patience, [&] { return !is_behind(false); })) return;
  lock.unlock();
  give_up();
}

void StreamLock::give_up() {
  auto& locks = immortal<StreamLocks>();
  const std::lock_guard lock(locks.mutex);
  std::erase(locks.all, this);
  timeline_ = nullptr;
  holds_lock = false;
  locks.ended.notify_all();
}

}  // namespace unstick::slicing
