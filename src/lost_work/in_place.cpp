#include "lost_work/in_place.hpp"

#include <map>
#include <set>
#include <unordered_map>

#include "lost_work/blocks.hpp"
#include "support/immortal.hpp"
#include "support/per_thread.hpp"

namespace unstick::lost_work::in_place {
namespace {

using Fate = blocks::LatestWork::Fate;

constexpr uint64_t in_graph = 0;

/// The memory's start, and the position in Python.
using Key = std::pair<uint64_t, uint64_t>;

struct HashKey {
  size_t operator()(Key key) const { return key.first * 31 + key.second; }
};

struct Change {
  /// One that was made ahead has no place until its thread has waited, and goes by that thread's latest work.
  bool is_lost() const { return was_lost || (open_for && open_for->fate == Fate::rejected); }
  bool is_settled() const { return !was_lost && !open_for && place.is_confirmed(); }

  Stack stack;
  Place place;
  std::shared_ptr<const blocks::LatestWork> open_for;
  bool is_ahead = false;
  bool was_lost = false;
};

/// A loop that never waits makes changes without end, so only an instruction's last two are kept.
struct LastTwo {
  uint64_t thread = 0;
  uint64_t context = 0;
  objects::Tick born = 0;  ///< Of the block, since a later one may get its address.
  Change previous, latest;
  bool is_known = false;  ///< Its losses have been asked for.
};

struct Captured {
  objects::Tick born;
  Stack stack;
};

struct InPlaceTable {
  Mutex<LockKind::in_place> mutex;
  std::unordered_map<Key, LastTwo, HashKey> all;
  size_t next_sweep = 0;
  std::map<uint64_t, Captured> captured;
  std::atomic<bool> has_captured = false;
};

struct OwnChanges {
  Key last = {};
  uint64_t last_work = 0;
  std::set<Key> open;
};

bool is_still_there(uint64_t start, objects::Tick born) {
  return start == in_graph || blocks::born(start) == born;
}

void sweep(InPlaceTable& table) {
  std::erase_if(table.all, [](const auto& each) {
    const auto& [key, two] = each;
    return (two.previous.is_settled() && two.latest.is_settled()) || !is_still_there(key.first, two.born);
  });
  table.next_sweep = 2 * table.all.size() + 4096;
}

void record(Key key, objects::Tick born, bool is_ahead) {
  OwnChanges& own = PerThread<OwnChanges>::get();
  const blocks::LatestWork& work = blocks::latest_work();
  auto& table = immortal<InPlaceTable>();
  const std::lock_guard lock(table.mutex);
  if (table.all.size() >= table.next_sweep) sweep(table);
  LastTwo& two = table.all[key];
  if (two.born != born || two.thread != pthread_self())
    two = {.thread = pthread_self(), .born = born, .previous = {}, .latest = {}};
  two.context = driver::python_frames::context();

  // PyTorch may tell of one operation more than once.
  const bool is_same_operation =
      own.last == key && two.latest.open_for && (!is_ahead || own.last_work == work.place.point.stamp);
  if (!is_same_operation) std::swap(two.previous, two.latest);
  own.last = key;
  own.last_work = work.place.point.stamp;

  Change& change = two.latest;
  driver::python_frames::copy_stack(change.stack);
  change.is_ahead = is_ahead;
  change.was_lost = !is_ahead && work.fate == Fate::rejected;
  change.open_for = is_ahead ? blocks::shared_latest_work() : nullptr;
  if (work.place.timeline) change.place.move_to(*work.place.timeline, work.place.point);
  if (is_ahead) own.open.insert(key);
}

void record_captured(uint64_t start, objects::Tick born) {
  auto& table = immortal<InPlaceTable>();
  const std::lock_guard lock(table.mutex);
  table.captured[start].born = born;
  driver::python_frames::copy_stack(table.captured[start].stack);
  table.has_captured = true;
}

void add_losses(const InPlaceTable& table, uint64_t start, const LastTwo& two, std::vector<Loss>& found) {
  const auto add = [&](const Change& change, const Stack& repeat) {
    if (!change.is_lost() || !is_still_there(start, two.born)) return;
    if (start != in_graph)
      return found.push_back({two.thread, start, change.is_ahead, change.stack, change.stack, repeat});
    for (const auto& [address, each] : table.captured) {
      if (is_still_there(address, each.born))
        found.push_back({two.thread, address, false, each.stack, change.stack, repeat});
    }
  };
  add(two.previous, two.latest.stack);
  add(two.latest, {});
}

}  // namespace

void record_change(uint64_t start, bool is_ahead) {
  const uint64_t position = driver::python_frames::position();
  const std::optional<objects::Tick> born = position != 0 ? blocks::born_if_older(start) : std::nullopt;
  if (!born) return;
  const bool is_captured = blocks::latest_work().fate == Fate::captured;
  if (is_captured) record_captured(start, *born);
  // Ahead of its work, a change may be the first thing after a capture.
  if (!is_captured || is_ahead) record({start, position}, *born, is_ahead);
}

void record_graph_launch() {
  const uint64_t position = immortal<InPlaceTable>().has_captured ? driver::python_frames::position() : 0;
  if (position != 0) record({in_graph, position}, 0, false);
}

void record_good_wait() {
  OwnChanges& own = PerThread<OwnChanges>::get();
  if (own.open.empty()) return;
  const uint64_t position = driver::python_frames::position();
  const blocks::LatestWork& work = blocks::latest_work();
  auto& table = immortal<InPlaceTable>();
  const std::lock_guard lock(table.mutex);
  std::erase_if(own.open, [&](const Key& key) {
    if (key.second == position) return false;  // The operation has waited, and has more to do.
    const auto found = table.all.find(key);
    if (found == table.all.end()) return true;
    for (Change* each : {&found->second.previous, &found->second.latest}) {
      if (each->open_for.get() != &work) continue;
      each->open_for.reset();
      each->place = work.place;
    }
    return true;
  });
}

void record_fault(FunctionRef<bool(const Place&)> has_finished) {
  auto& table = immortal<InPlaceTable>();
  const std::lock_guard lock(table.mutex);
  for (auto& [key, two] : table.all) {
    for (Change* each : {&two.previous, &two.latest}) {
      const bool is_news = each->is_lost() && !two.is_known;
      const auto open_for = std::exchange(each->open_for, nullptr);
      const Place place = std::exchange(each->place, {});
      each->was_lost = is_news || !has_finished(open_for ? open_for->place : place);
    }
    two.is_known = false;
  }
}

std::vector<Loss> losses() {
  std::vector<Loss> found;
  auto& table = immortal<InPlaceTable>();
  const std::lock_guard lock(table.mutex);
  for (auto& [key, two] : table.all) {
    add_losses(table, key.first, two, found);
    two.is_known = true;
  }
  return found;
}

void forget_own_losses() {
  const uint64_t context = driver::python_frames::context();
  auto& table = immortal<InPlaceTable>();
  const std::lock_guard lock(table.mutex);
  std::erase_if(table.all, [&](const auto& each) {
    // A thread has no context until it first needs one.
    const LastTwo& two = each.second;
    return two.thread == pthread_self() && (two.context == context || two.context == 0);
  });
}

}  // namespace unstick::lost_work::in_place
