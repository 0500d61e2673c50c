#include "lost_work/in_place.hpp"

#include <map>
#include <unordered_map>

#include "lost_work/blocks.hpp"
#include "lost_work/queuer.hpp"
#include "support/bytes.hpp"
#include "support/immortal.hpp"
#include "support/per_thread.hpp"

namespace unstick::lost_work::in_place {
namespace {

namespace frames = driver::python_frames;
using driver::pytorch::Changer;
using Fate = blocks::LatestWork::Fate;

constexpr uint64_t in_graph = 0;

struct Key {
  uint64_t start;   ///< Of the block; or for a foreign kernel, any address.
  uint64_t stack;   ///< A hash of Python's, and of which parameter of which foreign kernel it is.
  uint64_t thread;  ///< A number that no later thread gets.

  bool operator==(const Key&) const = default;
};

struct HashKey {
  size_t operator()(const Key& key) const { return key.start * 31 + key.stack; }
};

struct Change {
  bool is_settled() const { return !is_lost && !open_for && place.is_confirmed(); }

  objects::Tick time = 0;
  Place place;
  /// One that is recorded ahead is open until its work is over, and goes by its thread's latest work.
  std::shared_ptr<const blocks::LatestWork> open_for;
  bool is_lost = false;
};

/// The memory that a change is to.
struct Target {
  uint64_t start = 0;
  /// Of the block, since a later one may get its address. A foreign kernel's block is looked up only after a
  /// fault, and must be from before this.
  objects::Tick born = 0;
  foreign_writes::Argument argument;
};

/// A loop that never waits makes changes without end, so only a stack's last two are kept. The first of them
/// takes the time of any earlier one that may yet be lost.
struct LastTwo {
  bool is_lost() const { return previous.is_lost || latest.is_lost; }

  Target target;
  uint64_t context = 0;  ///< Of an asyncio task. A thread has none until it first needs one.
  Change previous, latest;
  Stack stack, error;
  try_blocks::Entries entries;  ///< At the error.
  bool is_new = true;
};

struct Captured {
  Target target;
  Stack stack;
};

struct InPlaceTable {
  Mutex<LockKind::in_place> mutex;
  std::unordered_map<Key, LastTwo, HashKey> all;
  size_t next_sweep = 0;
  objects::Tick last_fault = 0;
  std::map<std::tuple<uint64_t, const std::string*, unsigned>, Captured> captured;
  std::atomic<bool> has_captured = false;
  std::atomic<uint64_t> threads = 0;
};

struct OwnChanges {
  /// Whether the thread is still in the operation, or the compiled function, that the open changes are of.
  bool is_in_scope() const {
    const std::optional<frames::Level> now = frames::level_of(scope.frame);
    return now && now->code == scope.code && (is_compiled || now->instruction == scope.instruction);
  }

  const uint64_t thread = ++immortal<InPlaceTable>().threads;
  Stack stack;  ///< Room for the current one.
  std::vector<Key> open, unwatched;
  frames::Level scope = {};
  bool is_compiled = false;
};

bool is_still_there(const Target& target) {
  return target.start == in_graph || target.argument.kernel != nullptr ||
         blocks::born(target.start) == target.born;
}

void sweep(InPlaceTable& table) {
  std::erase_if(table.all, [](const auto& each) {
    const LastTwo& two = each.second;
    return (two.previous.is_settled() && two.latest.is_settled()) || !is_still_there(two.target);
  });
  std::erase_if(table.captured, [](const auto& each) { return !is_still_there(each.second.target); });
  table.next_sweep = 2 * table.all.size() + 4096;
}

void for_each_open(const OwnChanges& own, FunctionRef<void(Change&)> visit) {
  auto& table = immortal<InPlaceTable>();
  const std::lock_guard lock(table.mutex);
  for (const Key& key : own.open) {
    const auto found = table.all.find(key);
    if (found != table.all.end() && found->second.latest.open_for) visit(found->second.latest);
  }
}

void open(OwnChanges& own, const Key& key, const Stack& stack, Changer changer) {
  if (!std::exchange(detail::has_open, true)) {
    // Compiled code's innermost frame only counts the change.
    own.is_compiled = changer == Changer::compiled_code && stack.size() > 1;
    own.scope = stack[own.is_compiled ? 1 : 0];
  }
  own.open.push_back(key);
}

/// Returns its hash.
uint64_t copy_stack(OwnChanges& own) {
  frames::copy_stack(own.stack);
  return std::hash<std::string_view>()(
      {reinterpret_cast<const char*>(own.stack.data()), own.stack.size() * sizeof(frames::Level)});
}

/// `stack` is the hash of `own.stack`.
void record(OwnChanges& own, uint64_t stack, const Target& target, Changer changer) {
  const blocks::LatestWork& work = blocks::latest_work();
  const Key key{target.start, stack + (address_of(target.argument.kernel) << 16U) + target.argument.parameter,
                own.thread};
  auto& table = immortal<InPlaceTable>();
  const std::lock_guard lock(table.mutex);
  if (table.all.size() >= table.next_sweep) sweep(table);
  LastTwo& two = table.all[key];
  if (two.target.born != target.born && target.argument.kernel == nullptr) two = {};
  if (two.stack.empty()) {
    two.stack = own.stack;
    if (try_blocks::take_new_positions(own.stack)) detail::is_watch_due = true;
    if (detail::is_watch_due) own.unwatched.push_back(key);
  }
  two.target = target;
  two.context = frames::context();

  // PyTorch may tell of one operation more than once.
  const bool is_ahead = changer != Changer::latest_work, was_open = two.latest.open_for != nullptr;
  if (!was_open) {
    if (!two.previous.is_settled()) two.latest.time = two.previous.time;
    std::swap(two.previous, two.latest);
    two.latest.time = objects::tick();
  }

  Change& change = two.latest;
  // The operation's own launch may be the call that met the fault.
  const bool was_hit = work.fate == Fate::rejected || work.place.point.stamp < table.last_fault;
  change.is_lost = (was_open && change.is_lost) || (!is_ahead && was_hit);
  change.open_for = is_ahead ? blocks::shared_latest_work() : nullptr;
  if (work.place.timeline) change.place.move_to(*work.place.timeline, work.place.point);
  if (is_ahead && !was_open) open(own, key, two.stack, changer);
  // A loop of one operation never leaves its scope, so nothing else would empty the list.
  if (!is_ahead && was_open) std::erase(own.open, key);
}

void record(const Target& target, Changer changer) {
  record_progress();
  OwnChanges& own = PerThread<OwnChanges>::get();
  record(own, copy_stack(own), target, changer);
}

void record_captured(const Target& target) {
  auto& table = immortal<InPlaceTable>();
  const std::lock_guard lock(table.mutex);
  Captured& known = table.captured[{target.start, target.argument.kernel, target.argument.parameter}];
  known.target = target;
  if (target.argument.kernel == nullptr) frames::copy_stack(known.stack);
  table.has_captured = true;
}

/// Finds the block that a change was to, if that is still there and may have been written.
class BlockFinder {
 public:
  std::optional<uint64_t> start_of(const Target& target) {
    if (target.argument.kernel == nullptr)
      return is_still_there(target) ? std::optional(target.start) : std::nullopt;
    if (!blocks_) blocks_ = blocks::all_unlost();
    const auto next = blocks_->upper_bound(target.start);
    if (next == blocks_->begin()) return std::nullopt;
    const auto& [start, block] = *std::prev(next);
    const bool is_written =
        target.start < block.end && block.born < target.born && !target.argument.is_const();
    return is_written ? std::optional(start) : std::nullopt;
  }

 private:
  std::optional<std::map<uint64_t, blocks::Extent>> blocks_;
};

void add_losses(const InPlaceTable& table, const LastTwo& two, BlockFinder& finder,
                std::vector<Loss>& found) {
  const objects::Tick time = (two.previous.is_lost ? two.previous : two.latest).time;
  const auto add = [&](const Target& target, const Stack& written) {
    const std::optional<uint64_t> start = finder.start_of(target);
    if (!start) return;
    found.push_back({*start,
                     time > two.entries.forgotten ? time : 0,
                     two.is_new,
                     target.argument,
                     written,
                     two.stack,
                     two.error,
                     {}});
    for (const try_blocks::Entry& each : two.entries.latest) {
      if (each.time > time) found.back().entered.push_back(each.at);
    }
  };
  if (two.target.start != in_graph) return add(two.target, two.stack);
  for (const auto& [key, each] : table.captured) add(each.target, each.stack);
}

}  // namespace

void record_change(uint64_t start, Changer changer) {
  const std::optional<objects::Tick> born =
      frames::position() != 0 ? blocks::born_if_older(start) : std::nullopt;
  if (!born) return;
  const Target target{start, *born, {}};
  const bool is_captured = blocks::latest_work().fate == Fate::captured;
  if (is_captured) record_captured(target);
  // Ahead of its work, a change may be the first thing after a capture.
  if (!is_captured || changer != Changer::latest_work) record(target, changer);
}

void record_foreign_launch(std::span<const foreign_writes::Argument> arguments) {
  // What a backward pass writes is lost with that pass, whose error goes to another thread.
  if (arguments.empty() || frames::position() == 0 || Queuer::self().as_owner() == nullptr) return;
  if (blocks::latest_work().fate == Fate::captured) {
    for (const auto& each : arguments) record_captured({each.address, blocks::older_before(), each});
    return;
  }
  OwnChanges& own = PerThread<OwnChanges>::get();
  const uint64_t stack = copy_stack(own);
  const objects::Tick now = objects::tick();
  for (const auto& each : arguments) record(own, stack, {each.address, now, each}, Changer::latest_work);
}

void record_watch() {
  detail::is_watch_due = false;
  std::vector<Key>& keys = PerThread<OwnChanges>::get().unwatched;
  auto& table = immortal<InPlaceTable>();
  const std::lock_guard lock(table.mutex);
  for (const Key& key : std::exchange(keys, {})) {
    // Python has not gone on since, so this is as good a time for it.
    if (const auto found = table.all.find(key); found != table.all.end())
      found->second.previous.time = found->second.latest.time = objects::tick();
  }
}

void detail::record_progress(bool is_rejected) {
  OwnChanges& own = PerThread<OwnChanges>::get();
  const blocks::LatestWork& latest = blocks::latest_work();
  if (own.is_in_scope()) {
    if (is_rejected) for_each_open(own, [](Change& each) { each.is_lost = true; });
    return;
  }
  for_each_open(own, [&](Change& each) {
    each.open_for.reset();
    each.place = latest.place;
    each.is_lost |= latest.fate == Fate::rejected;
  });
  own.open.clear();
  has_open = false;
}

void record_graph_launch() {
  if (immortal<InPlaceTable>().has_captured && frames::position() != 0)
    record({in_graph, 0, {}}, Changer::latest_work);
}

void record_error() {
  record_progress();
  const uint64_t thread = PerThread<OwnChanges>::get().thread, context = frames::context();
  Stack error;
  frames::copy_stack(error);
  const try_blocks::Entries entries = try_blocks::entries_of(error);
  auto& table = immortal<InPlaceTable>();
  const std::lock_guard lock(table.mutex);
  for (auto& [key, two] : table.all) {
    const bool is_own = key.thread == thread && (two.context == context || two.context == 0);
    if (!is_own || !two.is_lost() || !two.error.empty()) continue;
    two.error = error;
    two.entries = entries;
  }
}

void record_fault(FunctionRef<bool(const Place&)> has_finished) {
  auto& table = immortal<InPlaceTable>();
  const std::lock_guard lock(table.mutex);
  for (auto& [key, two] : table.all) {
    for (Change* each : {&two.previous, &two.latest}) {
      const Place place = std::exchange(each->place, {});
      each->is_lost |= !has_finished(each->open_for ? each->open_for->place : place);
    }
  }
  table.last_fault = objects::tick();
}

std::vector<Loss> take_losses() {
  std::vector<Loss> found;
  BlockFinder finder;
  auto& table = immortal<InPlaceTable>();
  const std::lock_guard lock(table.mutex);
  for (auto each = table.all.begin(); each != table.all.end();) {
    LastTwo& two = each->second;
    const size_t before = found.size();
    if (two.is_lost()) add_losses(table, two, finder, found);
    const bool is_over = two.is_lost() && (!two.error.empty() || found.size() == before);
    two.is_new &= !two.is_lost();
    each = is_over ? table.all.erase(each) : std::next(each);
  }
  return found;
}

void forget_losses(uint64_t start) {
  auto& table = immortal<InPlaceTable>();
  const std::lock_guard lock(table.mutex);
  std::erase_if(table.all,
                [&](const auto& each) { return each.first.start == start && each.second.is_lost(); });
}

bool has_news() {
  auto& table = immortal<InPlaceTable>();
  const std::lock_guard lock(table.mutex);
  return std::any_of(table.all.begin(), table.all.end(), [](const auto& each) {
    return each.second.is_lost() && (each.second.is_new || !each.second.error.empty());
  });
}

}  // namespace unstick::lost_work::in_place
