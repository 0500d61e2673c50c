#include "lost_work/updates.hpp"

#include <unordered_map>

#include "lost_work/blocks.hpp"
#include "support/immortal.hpp"

namespace unstick::lost_work::updates {
namespace {

/// An update computes each weight's change in a few launches.
constexpr uint64_t most_works_between_changes = 32;

struct PlacedChange {
  Change change;
  Place place;
  objects::Tick born = 0;  ///< Of its block, since a later one may get the address.
};

struct ChangeTable {
  Mutex<LockKind::updates> mutex;
  std::unordered_map<uint64_t, PlacedChange> all;
  size_t next_sweep = 0;
};

void record(uint64_t start, bool is_ahead) {
  const std::optional<objects::Tick> born = blocks::born(start);
  if (!born && !is_self_test()) return;
  auto& table = immortal<ChangeTable>();
  const std::lock_guard lock(table.mutex);
  if (table.all.size() >= table.next_sweep) {
    std::erase_if(table.all, [](const auto& each) { return blocks::born(each.first) != each.second.born; });
    table.next_sweep = 2 * table.all.size() + 16384;
  }
  PlacedChange& known = table.all[start];
  if (known.born != born) known = {.change = {}, .place = {}, .born = born.value_or(0)};
  Change& change = known.change;
  if (change.round != detail::round) {
    change.previous = std::exchange(change.round, detail::round);
    change.previous_count = std::exchange(change.count, 0);
  }
  using Fate = blocks::LatestWork::Fate;
  const blocks::LatestWork& latest = blocks::latest_work();
  ++change.count;
  change.is_lost = !is_ahead && latest.fate == Fate::rejected;
  change.is_hidden = is_ahead || latest.fate == Fate::captured;
  change.is_recent = true;
  known.place = latest.place;
}

}  // namespace

void record_changes(std::span<const uint64_t> starts, bool is_ahead) {
  if (detail::round == 0) return;
  for (const uint64_t each : starts) record(each, is_ahead);
}

void record_fault(FunctionRef<bool(const Place&)> has_finished) {
  auto& table = immortal<ChangeTable>();
  const std::lock_guard lock(table.mutex);
  for (auto& [start, each] : table.all) {
    const Place place = std::exchange(each.place, {});
    each.change.is_lost |= !has_finished(place);
    each.change.is_recent =
        place.timeline && place.timeline->log->works - place.point.number <= most_works_between_changes;
  }
}

Change take_change(uint64_t start) {
  auto& table = immortal<ChangeTable>();
  const std::lock_guard lock(table.mutex);
  const auto found = table.all.find(start);
  if (found == table.all.end() || blocks::born(start).value_or(0) != found->second.born) return {};
  const Change change = found->second.change;
  found->second.change.is_lost = false;
  return change;
}

}  // namespace unstick::lost_work::updates
