#include "lost_work/written_values.hpp"

#include <unordered_map>
#include <unordered_set>

#include "support/immortal.hpp"
#include "support/mutex.hpp"

namespace unstick::lost_work::written_values {
namespace {

constexpr unsigned most_doubts = 32;
constexpr size_t most_settled = 10'000;

struct Writes {
  Mutex<LockKind::written_values> mutex;
  std::unordered_map<uint64_t, objects::Position> by_address;  // A lost write has no timeline.
  size_t next_sweep = 0;
  std::unordered_set<uint64_t> settled;  // Written or awaited since the last fault.
  unsigned doubts_left = 0;

  /// True if the word was in doubt.
  bool settle(uint64_t address) {
    if (settled.size() == most_settled) settled.clear();
    return doubts_left != 0 && settled.insert(address).second;
  }

  void forget_finished() {
    std::erase_if(by_address, [](const auto& each) {
      return each.second.timeline && !objects::is_unfinished(*each.second.timeline, each.second.ended);
    });
    next_sweep = 2 * by_address.size() + 64;
  }
};

}  // namespace

void note(uint64_t address, objects::Timeline& timeline, bool was_queued) {
  auto& writes = immortal<Writes>();
  const std::lock_guard lock(writes.mutex);
  if (writes.by_address.size() >= writes.next_sweep) writes.forget_finished();
  if (was_queued) writes.settle(address);
  writes.by_address[address] = {was_queued ? timeline.shared_from_this() : nullptr, 0,
                                timeline.last_work.get()};
}

void record_transfer(Range to) {
  constexpr size_t largest = 64;
  if (to.size > largest) return;
  auto& writes = immortal<Writes>();
  const std::lock_guard lock(writes.mutex);
  for (uint64_t word = to.start; word < to.end(); word += sizeof(uint32_t)) writes.settle(word);
}

void record_fault() {
  auto& writes = immortal<Writes>();
  const std::lock_guard lock(writes.mutex);
  writes.forget_finished();
  for (auto& [address, write] : writes.by_address) write.timeline = nullptr;
  writes.settled.clear();
  writes.doubts_left = most_doubts;
}

bool take_lost(uint64_t address) {
  auto& writes = immortal<Writes>();
  const std::lock_guard lock(writes.mutex);
  const auto found = writes.by_address.find(address);
  if (found == writes.by_address.end() || found->second.timeline) return false;
  writes.by_address.erase(found);
  return true;
}

bool take_doubtful(uint64_t address, FunctionRef<bool()> will_be_written) {
  auto& writes = immortal<Writes>();
  std::unique_lock lock(writes.mutex);
  if (!writes.settle(address)) return false;
  lock.unlock();
  if (will_be_written()) return false;
  lock.lock();
  writes.doubts_left -= writes.doubts_left != 0 ? 1 : 0;
  return true;
}

}  // namespace unstick::lost_work::written_values
