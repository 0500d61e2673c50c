#include "lost_work/updates.hpp"

#include <map>
#include <unordered_map>

#include "lost_work/blocks.hpp"
#include "lost_work/queuer.hpp"
#include "support/immortal.hpp"

namespace unstick::lost_work::updates {
namespace {

/// An update computes each weight's change in a few launches.
constexpr uint64_t most_works_between_changes = 32;

struct PlacedChange {
  Change change;
  Place place;
};

struct ChangedBlock {
  objects::Tick born = 0;  ///< A later block may get its address.
  std::map<std::pair<const std::string*, unsigned>, PlacedChange> by_writer = {};
};

struct ChangeTable {
  Mutex<LockKind::updates> mutex;
  std::unordered_map<uint64_t, ChangedBlock> all;
  size_t next_sweep = 0;
};

std::atomic<uint64_t> engines_round = 0;

uint64_t current_round() {
  const uint64_t engines = engines_round.load(std::memory_order_relaxed);
  return engines != 0 && Queuer::self().as_owner() == nullptr ? engines : detail::round;
}

void record(uint64_t start, const std::string* kernel, unsigned parameter, bool is_ahead) {
  const std::optional<objects::Tick> born = blocks::born(start);
  if (!born && !is_self_test()) return;
  auto& table = immortal<ChangeTable>();
  const std::lock_guard lock(table.mutex);
  if (table.all.size() >= table.next_sweep) {
    std::erase_if(table.all, [](const auto& each) { return blocks::born(each.first) != each.second.born; });
    table.next_sweep = 2 * table.all.size() + 16384;
  }
  ChangedBlock& block = table.all[start];
  if (block.born != born) block = {born.value_or(0)};
  PlacedChange& known = block.by_writer[{kernel, parameter}];
  Change& change = known.change;
  if (const uint64_t round = current_round(); change.round != round) {
    change.previous = std::exchange(change.round, round);
    change.previous_count = std::exchange(change.count, 0);
  }
  using Fate = blocks::LatestWork::Fate;
  const blocks::LatestWork& latest = blocks::latest_work();
  ++change.count;
  change.is_lost = !is_ahead && blocks::was_latest_work_hit();
  change.is_hidden = is_ahead || latest.fate == Fate::captured;
  change.is_recent = true;
  known.place = latest.place;
}

}  // namespace

bool is_watched() { return current_round() != 0; }

void begin_pass() {
  if (detail::round != 0) engines_round = detail::round;
}

void end_pass() {
  uint64_t own = detail::round;
  engines_round.compare_exchange_strong(own, 0);
}

void record_changes(std::span<const uint64_t> starts, bool is_ahead) {
  if (!is_watched()) return;
  for (const uint64_t each : starts) record(each, nullptr, 0, is_ahead);
}

void record_foreign_launch(const Targets& given) {
  if (!is_watched()) return;
  for (const Target& each : given.all) {
    if (const auto block = blocks::holder_of(each.address))
      record(block->start, given.kernel, each.parameter, false);
  }
}

void record_fault(FunctionRef<bool(const Place&)> has_finished) {
  auto& table = immortal<ChangeTable>();
  const std::lock_guard lock(table.mutex);
  for (auto& [start, block] : table.all) {
    for (auto& [writer, each] : block.by_writer) {
      const Place place = std::exchange(each.place, {});
      each.change.is_lost |= !has_finished(place);
      each.change.is_recent =
          place.timeline && place.timeline->log->works - place.point.number <= most_works_between_changes;
    }
  }
}

void take_changes(uint64_t start, FunctionRef<void(const std::string*, unsigned, const Change&)> visit) {
  ChangedBlock taken;
  {
    auto& table = immortal<ChangeTable>();
    const std::lock_guard lock(table.mutex);
    const auto found = table.all.find(start);
    if (found == table.all.end() || blocks::born(start).value_or(0) != found->second.born) return;
    taken = found->second;
    for (auto& [writer, each] : found->second.by_writer) each.change.is_lost = false;
  }
  TargetFinder finder;
  for (const auto& [writer, each] : taken.by_writer) {
    const auto [kernel, parameter] = writer;
    if (kernel == nullptr || !finder.is_const(*kernel, parameter)) visit(kernel, parameter, each.change);
  }
}

}  // namespace unstick::lost_work::updates
