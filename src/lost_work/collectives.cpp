#include "lost_work/collectives.hpp"

#include <map>

#include "objects/memory/allocations.hpp"
#include "objects/memory/mappings.hpp"
#include "support/immortal.hpp"

namespace unstick::lost_work::collectives {
namespace {

/// Differs for each buffer that lies at the address in turn.
uint64_t buffer_at(uint64_t address) {
  if (const auto allocation = objects::allocations::locate(address).allocation) return allocation->id;
  const auto mapping = objects::mappings::at(address);
  return mapping ? mapping->version : 0;
}

struct CommunicatorState {
  uint64_t buffer = 0;
  std::map<std::shared_ptr<objects::Timeline>, objects::Tick> latest_by_stream = {};
  bool is_in_graphs = false;
  bool is_broken = false;
};

struct Communicators {
  void forget_freed() {
    std::erase_if(all, [](const auto& each) { return each.second.buffer != buffer_at(each.first); });
  }

  void visit(Communicator wanted, FunctionRef<void(CommunicatorState&)> use) {
    const std::lock_guard lock(mutex);
    if (wanted == all_in_graphs) {
      forget_freed();
      for (auto& [address, each] : all) {
        if (each.is_in_graphs) use(each);
      }
      return;
    }
    const uint64_t buffer = buffer_at(wanted);
    if (const auto found = all.find(wanted); found == all.end() || found->second.buffer != buffer)
      forget_freed();
    use(all.try_emplace(wanted, CommunicatorState{buffer}).first->second);
  }

  Mutex<LockKind::collectives> mutex;
  std::map<Communicator, CommunicatorState> all;
};

}  // namespace

void record_captured(Communicator communicator) {
  immortal<Communicators>().visit(communicator, [](CommunicatorState& it) { it.is_in_graphs = true; });
  detail::is_any_in_graphs = true;
}

void record_queued(Communicator communicator, objects::Timeline& stream) {
  immortal<Communicators>().visit(communicator, [&](CommunicatorState& it) {
    std::erase_if(it.latest_by_stream,
                  [](const auto& each) { return !objects::is_unfinished(*each.first, each.second); });
    it.latest_by_stream[stream.shared_from_this()] = stream.last_work.get();
  });
}

void record_dropped(Communicator communicator) {
  immortal<Communicators>().visit(communicator, [](CommunicatorState& it) { it.is_broken = true; });
}

void record_fault() {
  auto& communicators = immortal<Communicators>();
  const std::lock_guard lock(communicators.mutex);
  for (auto& [address, each] : communicators.all) {
    for (const auto& [stream, stamp] : each.latest_by_stream)
      each.is_broken |= objects::is_unfinished(*stream, stamp);
  }
}

bool is_broken(Communicator communicator) {
  bool is_so = false;
  immortal<Communicators>().visit(communicator, [&](const CommunicatorState& it) { is_so |= it.is_broken; });
  return is_so;
}

bool is_any_broken() {
  auto& communicators = immortal<Communicators>();
  const std::lock_guard lock(communicators.mutex);
  communicators.forget_freed();
  return std::any_of(communicators.all.begin(), communicators.all.end(),
                     [](const auto& each) { return each.second.is_broken; });
}

}  // namespace unstick::lost_work::collectives
