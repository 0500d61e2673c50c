#include "launch/turn.hpp"

#include <condition_variable>

#include "support/immortal.hpp"

namespace unstick::launch {
namespace {

struct Turns {
  std::mutex mutex;
  std::condition_variable ended;
  std::vector<const Turn*> all;  // In the order in which they were asked for.
};

thread_local bool has_turn = false;

}  // namespace

bool Turn::clashes_with(const Turn& other) const {
  using Order = state::Timeline::Order;
  const state::Timeline& own = *timeline_;
  const state::Timeline& its = *other.timeline_;
  const bool are_ordered = &own.schedule == &its.schedule && own.order != Order::independent &&
                           its.order != Order::independent &&
                           (own.order == Order::legacy || its.order == Order::legacy);
  return (is_alone_ || other.is_alone_) && (&own == &its || are_ordered);
}

void Turn::take(const state::Timeline& timeline, bool is_alone) {
  constexpr std::chrono::seconds patience{2};
  if (has_turn) return;
  auto& turns = immortal<Turns>();
  std::unique_lock lock(turns.mutex);
  turns.all.push_back(this);
  timeline_ = &timeline;
  is_alone_ = is_alone;
  has_turn = true;
  const auto is_behind = [&](bool only_slices) {
    return std::any_of(
        turns.all.begin(), std::find(turns.all.begin(), turns.all.end(), this),
        [&](const Turn* each) { return clashes_with(*each) && (each->is_alone_ || !only_slices); });
  };
  // Slicing always comes to an end, but a blocking copy may be waiting for what this thread does next.
  turns.ended.wait(lock, [&] { return !is_behind(true); });
  if (turns.ended.wait_for(lock, patience, [&] { return !is_behind(false); })) return;
  lock.unlock();
  give_up();
}

void Turn::give_up() {
  auto& turns = immortal<Turns>();
  const std::lock_guard lock(turns.mutex);
  std::erase(turns.all, this);
  timeline_ = nullptr;
  has_turn = false;
  turns.ended.notify_all();
}

}  // namespace unstick::launch
