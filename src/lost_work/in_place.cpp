#include "lost_work/in_place.hpp"

#include <map>
#include <unordered_map>

#include "lost_work/blocks.hpp"
#include "lost_work/captured_changes.hpp"
#include "lost_work/queuer.hpp"
#include "lost_work/updates.hpp"
#include "support/immortal.hpp"
#include "support/per_thread.hpp"

namespace unstick::lost_work::in_place {
namespace {

namespace frames = driver::python_frames;
using driver::pytorch::Changer;
using Fate = blocks::LatestWork::Fate;

/// Where in the program a change is made.
struct Origin {
  void set_to_here() {
    frames::copy_stack(stack);
    hash = std::hash<std::string_view>()(
        {reinterpret_cast<const char*>(stack.data()), stack.size() * sizeof(frames::Level)});
    hash += try_blocks::codes_forgotten();
    context = frames::context();
  }

  /// On a thread of the engine's, as if `pass` had called it.
  Origin within(const Origin& pass) const {
    Origin whole{pass.thread, pass.context, stack, hash * 31 + pass.hash};
    whole.stack.insert(whole.stack.end(), pass.stack.begin(), pass.stack.end());
    return whole;
  }

  uint64_t thread = 0;   ///< A number that no later thread gets.
  uint64_t context = 0;  ///< Of an asyncio task. A thread has none until it first needs one.
  Stack stack = {};
  uint64_t hash = 0;  ///< Of the stack. It differs for new code at a freed one's address.
};

struct Key {
  uint64_t targets, stack;  ///< Their hashes.
  uint64_t thread;

  bool operator==(const Key&) const = default;
};

struct HashKey {
  size_t operator()(const Key& key) const { return key.targets * 31 + key.stack; }
};

struct Change {
  bool is_settled() const { return !is_lost && !open_for && place.is_confirmed(); }

  objects::Tick time = 0;
  Place place;
  /// One that is recorded ahead is open until its work is over, and goes by its thread's latest work.
  std::shared_ptr<const blocks::LatestWork> open_for;
  bool is_lost = false;
  bool is_taken = false;  ///< By a search, as lost.
};

/// A loop that never waits makes changes without end, so only a stack's last two are kept. The first of them
/// takes the time of any earlier one that may yet be lost.
struct LastTwo {
  bool is_lost() const { return previous.is_lost || latest.is_lost; }
  bool is_new() const {
    return (previous.is_lost && !previous.is_taken) || (latest.is_lost && !latest.is_taken);
  }
  bool is_replay() const { return targets.all.empty(); }

  Targets targets;
  uint64_t context = 0;
  bool is_in_round = false;
  Change previous, latest;
  Stack stack, error;
  try_blocks::Entries entries;  ///< At the error.
};

struct Pass {
  Origin origin;
  bool has_run_extension = false;
};

struct InPlaceTable {
  Mutex<LockKind::in_place> mutex;
  std::unordered_map<Key, LastTwo, HashKey> all;
  size_t next_sweep = 0;
  CapturedChanges captured;
  std::atomic<bool> has_captured = false;
  std::map<uint64_t, Pass> passes;  ///< By thread.
  std::atomic<uint64_t> threads = 0;
};

struct OwnChanges {
  /// Whether the thread is still in the operation, or the compiled function, that the open changes are of.
  bool is_in_scope() const {
    const std::optional<frames::Level> now = frames::level_of(scope.frame);
    return now && now->code == scope.code && (is_compiled || now->instruction == scope.instruction);
  }

  // Those of the current change.
  Origin origin{.thread = ++immortal<InPlaceTable>().threads};
  Targets targets;

  std::vector<Key> open, unwatched;
  frames::Level scope = {};
  bool is_compiled = false;
};

thread_local bool has_changed_since_entry = false;

void sweep(InPlaceTable& table) {
  TargetFinder finder;
  std::erase_if(table.all, [&](const auto& each) {
    const LastTwo& two = each.second;
    return (two.previous.is_settled() && two.latest.is_settled()) ||
           !(two.is_replay() || finder.is_any_left(two.targets));
  });
  table.captured.forget_freed(finder);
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

/// Of `own.targets`. The caller holds the table's lock.
void record(InPlaceTable& table, OwnChanges& own, const Origin& origin, Changer changer) {
  const blocks::LatestWork& work = blocks::latest_work();
  const Key key{own.targets.hash(), origin.hash, origin.thread};
  if (table.all.size() >= table.next_sweep) sweep(table);
  LastTwo& two = table.all[key];
  if (!two.is_replay() && two.targets.are_replaced_by(own.targets)) two = {};
  if (two.stack.empty()) {
    two.stack = origin.stack;
    if (try_blocks::take_new_positions(origin.stack)) detail::is_watch_due = true;
    if (detail::is_watch_due) own.unwatched.push_back(key);
  }
  two.targets = own.targets;
  two.context = origin.context;
  two.is_in_round = updates::is_watched();
  has_changed_since_entry = true;

  // PyTorch may tell of one operation more than once.
  const bool is_ahead = changer != Changer::latest_work, was_open = two.latest.open_for != nullptr;
  if (!was_open) {
    if (!two.previous.is_settled()) two.latest.time = two.previous.time;
    std::swap(two.previous, two.latest);
    two.latest.time = objects::tick();
    two.latest.is_taken = false;
  }

  Change& change = two.latest;
  change.is_lost = (was_open && change.is_lost) || (!is_ahead && blocks::was_latest_work_hit());
  change.open_for = is_ahead ? blocks::shared_latest_work() : nullptr;
  if (work.place.timeline) change.place.move_to(*work.place.timeline, work.place.point);
  if (is_ahead && !was_open) open(own, key, two.stack, changer);
  // A loop of one operation never leaves its scope, so nothing else would empty the list.
  if (!is_ahead && was_open) std::erase(own.open, key);
}

void record_here(OwnChanges& own, Changer changer) {
  record_progress();
  own.origin.set_to_here();
  const bool is_delegate = Queuer::self().as_owner() == nullptr;
  auto& table = immortal<InPlaceTable>();
  const std::lock_guard lock(table.mutex);
  if (is_delegate && !table.passes.empty()) {
    for (auto& [thread, pass] : table.passes) {
      record(table, own, own.origin.within(pass.origin), changer);
      pass.has_run_extension |= own.targets.kernel != nullptr && own.targets.kernel->starts_with("_Z");
    }
  } else if (!own.origin.stack.empty()) {
    record(table, own, own.origin, changer);
  }
}

void record_captured(const OwnChanges& own) {
  auto& table = immortal<InPlaceTable>();
  const std::lock_guard lock(table.mutex);
  table.captured.add(own.targets, own.origin.thread);
  table.has_captured = true;
}

void add_losses(const InPlaceTable& table, const LastTwo& two, TargetFinder& finder,
                std::vector<Loss>& found) {
  const objects::Tick time = (two.previous.is_lost ? two.previous : two.latest).time;
  Stack entered;
  for (const try_blocks::Entry& each : two.entries.latest) {
    if (each.time > time) entered.push_back(each.at);
  }
  const auto add = [&](const Target& target, const std::string* kernel, const Stack& written) {
    if (const std::optional<uint64_t> start = finder.start_of(target, kernel))
      found.push_back({*start, time > two.entries.forgotten ? time : 0, two.is_new(), two.is_in_round, kernel,
                       target.parameter, written, two.stack, two.error, entered});
  };
  for (const Target& each : two.targets.all) add(each, two.targets.kernel, two.stack);
  if (two.is_replay())
    table.captured.for_each([&](const auto& each) { add(each.target, each.kernel, each.stack); });
}

bool is_capturing() { return blocks::latest_work().fate == Fate::captured; }

}  // namespace

void record_changes(std::span<const uint64_t> starts, Changer changer) {
  if (frames::position() == 0) return;
  OwnChanges& own = PerThread<OwnChanges>::get();
  own.targets.set_older(starts);
  if (own.targets.all.empty()) return;
  if (is_capturing()) record_captured(own);
  // Ahead of its work, a change may be for another stream than the one being captured.
  if (!is_capturing() || changer != Changer::latest_work) record_here(own, changer);
}

void record_foreign_launch(const objects::Kernel& kernel, void** parameters, void** extra) {
  OwnChanges& own = PerThread<OwnChanges>::get();
  own.targets.set_given(kernel, parameters, extra, is_capturing() ? blocks::older_before() : objects::tick());
  if (own.targets.all.empty()) return;
  updates::record_foreign_launch(own.targets);
  is_capturing() ? record_captured(own) : record_here(own, Changer::latest_work);
}

void record_entry() {
  if (!std::exchange(has_changed_since_entry, false)) return;
  if (const auto& timeline = blocks::latest_work().place.timeline) timeline->log->is_mark_due = true;
}

void forget_captured(objects::Tick since) {
  const uint64_t thread = PerThread<OwnChanges>::get().origin.thread;
  auto& table = immortal<InPlaceTable>();
  const std::lock_guard lock(table.mutex);
  table.captured.forget(thread, since);
}

void begin_pass() {
  Origin& origin = PerThread<OwnChanges>::get().origin;
  origin.set_to_here();
  if (try_blocks::take_new_positions(origin.stack)) detail::is_watch_due = true;
  auto& table = immortal<InPlaceTable>();
  const std::lock_guard lock(table.mutex);
  table.passes[origin.thread] = {origin};
}

bool end_pass() {
  auto& table = immortal<InPlaceTable>();
  const std::lock_guard lock(table.mutex);
  const auto pass = table.passes.extract(PerThread<OwnChanges>::get().origin.thread);
  return pass && pass.mapped().has_run_extension;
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
  if (!immortal<InPlaceTable>().has_captured || frames::position() == 0) return;
  OwnChanges& own = PerThread<OwnChanges>::get();
  own.targets.all.clear();
  own.targets.kernel = nullptr;
  record_here(own, Changer::latest_work);
}

void record_error() {
  record_progress();
  const uint64_t thread = PerThread<OwnChanges>::get().origin.thread, context = frames::context();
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
}

std::vector<Loss> take_losses() {
  std::vector<Loss> found;
  TargetFinder finder;
  auto& table = immortal<InPlaceTable>();
  const std::lock_guard lock(table.mutex);
  for (auto each = table.all.begin(); each != table.all.end();) {
    LastTwo& two = each->second;
    const size_t before = found.size();
    if (two.is_lost()) add_losses(table, two, finder, found);
    const bool is_over = two.is_lost() && (!two.error.empty() || found.size() == before);
    for (Change* change : {&two.previous, &two.latest}) change->is_taken = change->is_lost;
    each = is_over ? table.all.erase(each) : std::next(each);
  }
  return found;
}

void forget_losses(Range memory) {
  auto& table = immortal<InPlaceTable>();
  const std::lock_guard lock(table.mutex);
  const auto is_there = [&](const Target& target) { return memory.contains(target.address); };
  for (auto each = table.all.begin(); each != table.all.end();) {
    LastTwo& two = each->second;
    const bool has_changed = two.is_lost() && std::erase_if(two.targets.all, is_there) != 0;
    each = has_changed && two.targets.all.empty() ? table.all.erase(each) : std::next(each);
  }
}

bool has_news() {
  auto& table = immortal<InPlaceTable>();
  const std::lock_guard lock(table.mutex);
  return std::any_of(table.all.begin(), table.all.end(), [](const auto& each) {
    return each.second.is_lost() && (each.second.is_new() || !each.second.error.empty());
  });
}

}  // namespace unstick::lost_work::in_place
