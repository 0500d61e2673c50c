#include "lost_work/written_values.hpp"

#include <unordered_map>

#include "support/immortal.hpp"
#include "support/mutex.hpp"

namespace unstick::lost_work::written_values {
namespace {

struct Writes {
  Mutex<LockKind::written_values> mutex;
  std::unordered_map<uint64_t, objects::Position> by_address;  // A lost write has no timeline.
  size_t next_sweep = 0;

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
  writes.by_address[address] = {was_queued ? timeline.shared_from_this() : nullptr, 0,
                                timeline.last_work.get()};
}

void record_fault() {
  auto& writes = immortal<Writes>();
  const std::lock_guard lock(writes.mutex);
  writes.forget_finished();
  for (auto& [address, write] : writes.by_address) write.timeline = nullptr;
}

bool take_lost(uint64_t address) {
  auto& writes = immortal<Writes>();
  const std::lock_guard lock(writes.mutex);
  const auto found = writes.by_address.find(address);
  if (found == writes.by_address.end() || found->second.timeline) return false;
  writes.by_address.erase(found);
  return true;
}

}  // namespace unstick::lost_work::written_values
