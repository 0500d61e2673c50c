#include "lost_work/blocks.hpp"

#include <array>
#include <map>
#include <set>
#include <unordered_map>

#include "driver/python_frames.hpp"
#include "lost_work/queuer.hpp"
#include "support/slots.hpp"

namespace unstick::lost_work::blocks {
namespace {

using objects::Tick;

struct Block;

/// A thread that allocates, and its latest group. Only the thread changes this: inside a `CallScope`, or else
/// under the table's lock.
struct Creator {
  std::vector<Block*> group;
  uint64_t position = 0;   ///< In Python, of the group's last allocation.
  uint64_t filled_at = 0;  ///< The position of its first work.
  bool has_work = false;
  bool has_bare = false;    ///< Some block is from an instruction that queued nothing.
  bool is_split = false;    ///< The work is on several streams.
  bool has_waited = false;  ///< At `position`, so the operation may have more to do.
  LatestWork latest;
  Block* newest = nullptr;  ///< Since `begin_storage`.
  Tick last_wait = 0;
  const bool is_delegate = Queuer::self().as_owner() == nullptr;
};

struct Block {
  Range range;
  bool is_live = false;
  bool is_open = false;    ///< The block is in its creator's latest group, and has no place yet.
  bool is_filled = false;  ///< By the instruction that allocated it, and so not a workspace for later ones.
  uint32_t groups = 0;     ///< That point to this entry, which must stay for them.
  uint64_t position = 0;
  uint64_t storage = 0;
  std::shared_ptr<Creator> creator;  ///< Null for what is only expected.
  Tick born = 0;
  Place place;
  Verdict if_doubtful = Verdict::intact;  ///< For what is only expected, the verdict if it is lost.
};

struct Judged {
  uint64_t end;
  Verdict verdict;
  uint64_t number;
  uint64_t storage;
  bool is_found = false;
};

/// For a block of its creator's latest group.
bool is_filled_at(const Block& block, uint64_t position) {
  return block.position == position && !block.creator->is_delegate;
}

/// The allocator uses the same addresses again and again, so freed blocks keep their entries for a while.
struct BlockTable {
  Block* find(uint64_t start) {
    Block*& cached = recent[cache_slot_of<recent_slots>(start)];
    if (cached != nullptr && cached->range.start == start) return cached;
    const auto found = all.find(start);
    return found != all.end() ? cached = &found->second : nullptr;
  }

  Block& entry_for(Range range) {
    if (all.size() >= next_sweep) {
      recent.fill(nullptr);
      std::erase_if(all, [](const auto& each) {
        const Block& block = each.second;
        return block.groups == 0 && (!block.is_live || (!block.creator && block.place.is_confirmed()));
      });
      std::erase_if(starts, [&](uint64_t each) { return !all.contains(each); });
      next_sweep = 2 * all.size() + 16384;
    }
    if (!judged.empty()) judged.erase(range.start);
    Block* known = find(range.start);
    if (known == nullptr) starts.insert(range.start);
    Block& block = known != nullptr ? *known : all[range.start];
    block.range = range;
    block.is_live = true;
    return block;
  }

  void condemn(Range range, Verdict verdict, uint64_t storage = 0) {
    if (verdict == Verdict::intact) return;
    const Judged latest{range.end(), verdict, ++verdicts, storage};
    Judged& known = judged.try_emplace(range.start, latest).first->second;
    if (verdict < known.verdict) known = latest;
  }

  std::map<uint64_t, Judged>::iterator judged_at(uint64_t address) {
    const auto next = judged.upper_bound(address);
    return next != judged.begin() && address < std::prev(next)->second.end ? std::prev(next) : judged.end();
  }

  void close_group(Creator& creator) {
    for_each_in_group(creator, [&](Block& block) {
      block.is_open = false;
      if (creator.has_work) block.place = creator.latest.place;
      if (!creator.has_work) block.place.timeline.reset();
      block.is_filled = is_filled_at(block, creator.filled_at);
      const bool is_whole = block.is_filled && block.position != 0 && !creator.is_split;
      block.if_doubtful = is_whole ? Verdict::lost_if_modified : Verdict::lost_unless_weights;
    });
    for (Block* each : creator.group) --each->groups;
    creator.group.clear();
    creator.filled_at = 0;
    creator.has_work = creator.has_bare = creator.is_split = creator.has_waited = false;
  }

  void for_each_in_group(const Creator& creator, FunctionRef<void(Block&)> visit) {
    for (Block* each : creator.group) {
      if (each->is_open && each->creator.get() == &creator) visit(*each);
    }
  }

  /// The allocator holds a lock of its own around each report, so this one adds no contention to speak of.
  Mutex<LockKind::blocks> mutex;
  std::unordered_map<uint64_t, Block> all;
  std::set<uint64_t, std::greater<>> starts;  ///< Of them all.
  size_t next_sweep = 0;
  std::map<uint64_t, Judged> judged;
  uint64_t verdicts = 0;
  bool has_foreign_loss = false;
  std::atomic<Tick> last_fault = 0;
  std::atomic<Tick> last_wait = 0;  ///< Of any thread.

  /// A search of `all` follows three pointers, which the rest of an operation has pushed out of the cache.
  static constexpr size_t recent_slots = 8192;
  std::array<Block*, recent_slots> recent{};
};

BlockTable& block_table() { return immortal<BlockTable>(); }

void end_group(Creator& creator) {
  const std::lock_guard lock(block_table().mutex);
  block_table().close_group(creator);
}

struct OwnCreator {
  OwnCreator() = default;
  OwnCreator(const OwnCreator&) = delete;
  OwnCreator& operator=(const OwnCreator&) = delete;
  ~OwnCreator() {
    if (are_followed()) end_group(*shared);
  }

  const std::shared_ptr<Creator> shared = std::make_shared<Creator>();
};

const std::shared_ptr<Creator>& own_creator() { return PerThread<OwnCreator>::get().shared; }

/// Where nothing is known of Python, each step is taken for another operation's.
bool is_at(const Creator& creator, uint64_t position) {
  return position != 0 && position == creator.position;
}

Tick older_before(const Creator& creator, const BlockTable& table) {
  // A delegate never waits: the thread that it works for does.
  return std::max(creator.is_delegate ? table.last_wait.load() : creator.last_wait, table.last_fault.load());
}

Verdict judge(const Block& block, FunctionRef<bool(const Place&)> has_finished) {
  const Creator* creator = block.creator.get();
  if (creator == nullptr) return has_finished(block.place) ? Verdict::intact : block.if_doubtful;
  if (block.is_open)
    return !creator->has_work || has_finished(creator->latest.place) ? Verdict::intact : Verdict::lost;
  if (!has_finished(block.place)) return Verdict::lost;
  const bool is_settled = block.born < older_before(*creator, block_table()) && block.place.is_confirmed();
  return is_settled || has_finished(creator->latest.place) ? Verdict::intact : block.if_doubtful;
}

}  // namespace

void record_allocation(Range range) {
  const std::shared_ptr<Creator>& creator = own_creator();
  const uint64_t position = driver::python_frames::position();
  BlockTable& table = block_table();
  const std::lock_guard lock(table.mutex);
  const bool is_another_operation = !is_at(*creator, position);
  if (creator->has_waited || (creator->has_work && is_another_operation)) table.close_group(*creator);
  creator->has_bare |= is_another_operation && !creator->group.empty();
  creator->position = position;
  Block& block = table.entry_for(range);
  if (!block.is_open || block.creator != creator) {
    creator->group.push_back(&block);
    ++block.groups;
  }
  if (block.creator != creator) block.creator = creator;
  block.is_open = true;
  block.position = position;
  block.storage = 0;
  block.born = objects::now();
  creator->newest = &block;
}

void begin_storage() { own_creator()->newest = nullptr; }

void record_storage(uint64_t storage) {
  if (Block* block = own_creator()->newest)
    std::atomic_ref(block->storage).store(storage, std::memory_order_relaxed);
}

void record_free(uint64_t start) {
  BlockTable& table = block_table();
  const std::lock_guard lock(table.mutex);
  if (!table.judged.empty()) table.judged.erase(start);
  if (Block* block = table.find(start)) block->is_live = false;
}

void record_work(objects::Timeline& timeline, Place::Point point) {
  Creator& creator = *own_creator();
  const bool has_turned = creator.latest.place.timeline.get() != &timeline;
  if (!creator.group.empty()) {
    const uint64_t position = driver::python_frames::position();
    const bool is_over = creator.has_waited || (creator.has_work && (has_turned || !creator.has_bare));
    if (is_over && !is_at(creator, position)) {
      end_group(creator);
    } else {
      creator.is_split |= creator.has_work && has_turned;
      creator.has_bare |= !is_at(creator, position);
      if (!std::exchange(creator.has_work, true)) creator.filled_at = position;
      creator.has_waited = false;
    }
  }
  creator.latest.fate = LatestWork::Fate::queued;
  creator.latest.place.move_to(timeline, point);
}

void record_start_of_capture() {
  // A change may be reported ahead of the first work.
  own_creator()->latest.fate = LatestWork::Fate::captured;
  // PyTorch has just filled its generators' seeds, on a stream that nothing waits for. Each replay fills them
  // anew.
  BlockTable& table = block_table();
  const std::lock_guard lock(table.mutex);
  table.for_each_in_group(*own_creator(), [](Block& block) { block.storage = 0; });
}

void record_captured_work() {
  Creator& creator = *own_creator();
  creator.latest.fate = LatestWork::Fate::captured;
  if (!creator.group.empty()) end_group(creator);
}

void record_end_of_capture() { own_creator()->latest.fate = LatestWork::Fate::queued; }

void record_rejected_work() {
  Creator& creator = *own_creator();
  creator.latest.fate = LatestWork::Fate::rejected;
  const uint64_t position = driver::python_frames::position();
  const bool is_its_work = !creator.has_waited || is_at(creator, position);
  BlockTable& table = block_table();
  const std::lock_guard lock(table.mutex);
  table.for_each_in_group(creator, [&](const Block& block) {
    if (is_its_work && block.is_live)
      table.condemn(block.range, Verdict::lost, is_filled_at(block, position) ? block.storage : 0);
  });
  table.close_group(creator);
}

void record_good_wait() {
  Creator& creator = *own_creator();
  block_table().last_wait = creator.last_wait = objects::tick();
  if (creator.group.empty()) return;
  creator.has_waited = true;
  if (!is_at(creator, driver::python_frames::position())) end_group(creator);
}

std::optional<Tick> born(uint64_t start) {
  BlockTable& table = block_table();
  const std::lock_guard lock(table.mutex);
  const Block* block = table.find(start);
  return block != nullptr && block->is_live ? std::optional(block->born) : std::nullopt;
}

std::optional<Holder> holder_of(uint64_t address) {
  BlockTable& table = block_table();
  const std::lock_guard lock(table.mutex);
  for (auto each = table.starts.lower_bound(address); each != table.starts.end(); ++each) {
    const Block& block = *table.find(*each);
    if (!block.is_live || !block.creator) continue;
    if (!block.range.contains(address)) break;
    const auto judged = table.judged.find(*each);
    return Holder{*each, block.born, judged != table.judged.end() && judged->second.verdict == Verdict::lost};
  }
  return std::nullopt;
}

void for_each_older(std::span<const uint64_t> starts, FunctionRef<void(uint64_t, Tick)> visit) {
  const Creator& own = *own_creator();
  BlockTable& table = block_table();
  const std::lock_guard lock(table.mutex);
  for (const uint64_t start : starts) {
    const Block* block = table.find(start);
    if (block == nullptr || !block->is_live) continue;
    if (block->creator.get() != &own || block->born < older_before(own, table)) visit(start, block->born);
  }
}

Tick older_before() { return older_before(*own_creator(), block_table()); }

const LatestWork& latest_work() { return own_creator()->latest; }

std::shared_ptr<const LatestWork> shared_latest_work() { return {own_creator(), &own_creator()->latest}; }

bool was_latest_work_hit() {
  const LatestWork& work = latest_work();
  return work.fate == LatestWork::Fate::rejected || work.place.point.stamp < block_table().last_fault;
}

void expect(Range range, Place place, Verdict otherwise) {
  BlockTable& table = block_table();
  const std::lock_guard lock(table.mutex);
  if (!place.timeline) return table.condemn(range, otherwise);
  Block& block = table.entry_for(range);
  block = {.range = range,
           .is_live = true,
           .groups = block.groups,
           .creator = nullptr,
           .place = std::move(place),
           .if_doubtful = otherwise};
}

void record_fault(FunctionRef<bool(const Place&)> has_finished) {
  BlockTable& table = block_table();
  const std::lock_guard lock(table.mutex);
  for (auto& [start, block] : table.all) {
    if (!block.is_live) continue;
    const bool is_filled = block.is_open ? is_filled_at(block, block.creator->filled_at) : block.is_filled;
    const uint64_t storage = is_filled ? std::atomic_ref(block.storage).load(std::memory_order_relaxed) : 0;
    table.condemn(block.range, judge(block, has_finished), storage);
  }
  table.last_fault = objects::tick();
}

void record_foreign_loss(const objects::Pointers& given) {
  const auto worsen = [](Judged& each) {
    if (each.verdict == Verdict::lost_if_modified) each.verdict = Verdict::lost_unless_weights;
  };
  BlockTable& table = block_table();
  const std::lock_guard lock(table.mutex);
  table.has_foreign_loss |= given.is_cut || given.count != 0;
  if (given.is_cut) {
    for (auto& [start, each] : table.judged) worsen(each);
  }
  for (size_t i = 0; i < given.count; ++i) {
    if (const auto found = table.judged_at(given.words[i].address); found != table.judged.end())
      worsen(found->second);
  }
}

bool take_foreign_loss() {
  BlockTable& table = block_table();
  const std::lock_guard lock(table.mutex);
  return std::exchange(table.has_foreign_loss, false);
}

Verdict take_verdict(uint64_t address) {
  BlockTable& table = block_table();
  const std::lock_guard lock(table.mutex);
  const auto found = table.judged_at(address);
  if (found == table.judged.end()) return Verdict::intact;
  const Verdict verdict = found->second.verdict;
  found->second.is_found = true;
  if (verdict != Verdict::lost) table.judged.erase(found);
  return verdict;
}

void take_unfound(FunctionRef<void(uint64_t, uint64_t)> visit) {
  BlockTable& table = block_table();
  const std::lock_guard lock(table.mutex);
  for (auto& [start, each] : table.judged) {
    if (each.verdict == Verdict::lost && !each.is_found && each.storage != 0)
      visit(std::exchange(each.storage, 0), start);
  }
}

uint64_t verdicts_so_far() {
  const std::lock_guard lock(block_table().mutex);
  return block_table().verdicts;
}

bool is_any_unfound() {
  BlockTable& table = block_table();
  const std::lock_guard lock(table.mutex);
  return std::any_of(table.judged.begin(), table.judged.end(),
                     [](const auto& each) { return !each.second.is_found; });
}

void forget_expected(uint64_t verdicts) {
  BlockTable& table = block_table();
  const std::lock_guard lock(table.mutex);
  std::erase_if(table.judged, [&](const auto& each) {
    return each.second.verdict == Verdict::lost_unless_modified && each.second.number <= verdicts;
  });
}

}  // namespace unstick::lost_work::blocks
