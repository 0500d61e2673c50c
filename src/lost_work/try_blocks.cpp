#include "lost_work/try_blocks.hpp"

#include <map>
#include <set>

#include "support/immortal.hpp"
#include "support/lock_order.hpp"

namespace unstick::lost_work::try_blocks {
namespace {

using Pair = std::pair<uint64_t, uint64_t>;

/// Each coroutine's frame has an address of its own, so the oldest entries must go.
constexpr size_t entries_between_sweeps = 8192;

struct TryBlocks {
  Mutex<LockKind::try_blocks> mutex;
  std::set<Pair> positions;       ///< Code and instruction.
  std::set<Pair> first_lines;     ///< Code and line.
  std::map<Pair, Entry> entries;  ///< By frame and instruction.
  size_t next_sweep = entries_between_sweeps;
  objects::Tick last_sweep = 0, forgotten = 0;
  std::atomic<uint64_t> codes_forgotten = 0;
};

void forget_old_entries(TryBlocks& table) {
  table.forgotten = std::exchange(table.last_sweep, objects::tick());
  std::erase_if(table.entries, [&](const auto& each) { return each.second.time < table.forgotten; });
  table.next_sweep = table.entries.size() + entries_between_sweeps;
}

}  // namespace

bool take_new_positions(const Stack& stack) {
  if (!driver::python_frames::has_monitoring()) return false;
  auto& table = immortal<TryBlocks>();
  const std::lock_guard lock(table.mutex);
  const size_t known = table.positions.size();
  for (const auto& each : stack) table.positions.insert({each.code, each.instruction});
  return table.positions.size() != known;
}

void add_first_line(uint64_t code, int line) {
  auto& table = immortal<TryBlocks>();
  const std::lock_guard lock(table.mutex);
  table.first_lines.emplace(code, line);
}

void forget_code(uint64_t code) {
  auto& table = immortal<TryBlocks>();
  const std::lock_guard lock(table.mutex);
  for (std::set<Pair>* each : {&table.positions, &table.first_lines})
    each->erase(each->lower_bound({code, 0}), each->lower_bound({code + 1, 0}));
  ++table.codes_forgotten;
}

uint64_t codes_forgotten() { return immortal<TryBlocks>().codes_forgotten; }

bool record_line(int line) {
  const std::optional<driver::python_frames::Level> at = driver::python_frames::innermost_level();
  auto& table = immortal<TryBlocks>();
  const std::lock_guard lock(table.mutex);
  if (!at || !table.first_lines.contains({at->code, line})) return false;
  if (table.entries.size() >= table.next_sweep) forget_old_entries(table);
  table.entries[{at->frame, at->instruction}] = {*at, objects::tick()};
  return true;
}

Entries entries_of(const Stack& stack) {
  auto& table = immortal<TryBlocks>();
  const std::lock_guard lock(table.mutex);
  Entries found{.latest = {}, .forgotten = table.forgotten};
  for (const auto& level : stack) {
    const auto end = table.entries.lower_bound({level.frame + 1, 0});
    for (auto each = table.entries.lower_bound({level.frame, 0}); each != end; ++each)
      found.latest.push_back(each->second);
  }
  return found;
}

}  // namespace unstick::lost_work::try_blocks
