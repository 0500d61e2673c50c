#include "objects/core/uncarried.hpp"

#include <fmt/core.h>

#include <map>
#include <set>

#include "objects/core/thread.hpp"
#include "support/host_mappings.hpp"
#include "support/mutex.hpp"

namespace unstick::objects::uncarried {
namespace {

struct Description {
  const char* name;
  bool outlives_context = false;
  bool is_resettable = false;
};

Description describe(Kind kind) {
  // clang-format off
  switch (kind) {
    case Kind::graph_memory:     return {"graph memory that the driver placed", true};
    case Kind::array:            return {"an array that is sparse, or whose memory can't be passed on"};
    case Kind::managed_memory:   return {"managed memory"};
    case Kind::stream_ordered:   return {"a stream-ordered allocation that the driver placed", true};
    case Kind::pool:             return {"a memory pool that is shared, or not on a device", true};
    case Kind::virtual_memory:   return {"virtual memory that can't be passed on", true};
    case Kind::foreign_mapping:  return {"a mapping of virtual memory that can't be passed on", true};
    case Kind::driver_memory:    return {"memory that this device can't pass to another instance"};
    case Kind::ipc:              return {"something shared by IPC with a process that is not under unstick"};
    case Kind::nccl_transport:   return {"NCCL's direct transport to another rank, by NVLink, peer-to-peer or shared memory", true};
    case Kind::multicast:        return {"a multicast group"};
    case Kind::external:         return {"external memory or an external semaphore"};
    case Kind::graphics:         return {"graphics interop"};
    case Kind::special_context:  return {"a green, partitioned or graphics context"};
    case Kind::linker:           return {"an unfinished JIT link", true};
    case Kind::linked_code:      return {"a module that is bound to host addresses", true};
    case Kind::private_code:     return {"a kernel loaded through a private interface"};
    case Kind::device_heap:      return {"the device heap", false, true};
    case Kind::unplaced_variables: return {"the variables of a module", false, true};
    case Kind::loaded_address:   return {"the address of a device function or a constant", false, true};
    case Kind::private_state:    return {"what a library keeps in the driver through a private interface"};
    case Kind::graph_details:    return {"what the program learnt of a graph's ids or nodes, or captured into it again", true};
    case Kind::endpoint:         return {"a logical endpoint", true};
    case Kind::callback:         return {"a driver callback", true};
    case Kind::debugging:        return {"core dump or checkpoint state"};
    case Kind::legacy:           return {"state of an obsolete interface"};
    case Kind::ended:            return {"the state of a context that had to be ended"};
    case Kind::unknown:          break;
  }
  // clang-format on
  return {"whatever was made by a call that unstick doesn't know"};
}

struct Holding {
  const Context* context;
  std::string call;
  budget::Charge charge = nullptr;
};

struct Holdings {
  Mutex<LockKind::uncarried> mutex;
  std::multimap<std::pair<Kind, uint64_t>, Holding> held;
  std::set<uint64_t> orphans;
  std::atomic<bool> any_orphans = false;
  std::atomic<bool> has_old_runtime = false;

  void add(Kind kind, uint64_t key, const char* call, budget::Charge charge = nullptr) {
    held.emplace(std::pair(kind, key), Holding{Thread::self().active_context(), call, std::move(charge)});
    orphans.erase(key);
  }
};

}  // namespace

void hold(Kind kind, uint64_t key, const char* call, budget::Charge charge) {
  auto& holdings = immortal<Holdings>();
  const std::lock_guard lock(holdings.mutex);
  holdings.add(kind, key, call, std::move(charge));
}

void hold_once(Kind kind, uint64_t key, const std::string& detail) {
  auto& holdings = immortal<Holdings>();
  const std::lock_guard lock(holdings.mutex);
  const auto [first, last] = holdings.held.equal_range({kind, key});
  const Context* context = Thread::self().active_context();
  if (std::none_of(first, last, [&](const auto& each) { return each.second.context == context; }))
    holdings.add(kind, key, detail.c_str());
}

void release(Kind kind, uint64_t key) {
  auto& holdings = immortal<Holdings>();
  const std::lock_guard lock(holdings.mutex);
  if (const auto found = holdings.held.find({kind, key}); found != holdings.held.end())
    holdings.held.erase(found);
}

bool is_held(Kind kind, uint64_t key) {
  auto& holdings = immortal<Holdings>();
  const std::lock_guard lock(holdings.mutex);
  return holdings.held.contains({kind, key});
}

void taint(Kind kind, const char* call) {
  const uint64_t key = address_of(Thread::self().active_context()) ^ std::hash<std::string_view>()(call);
  auto& holdings = immortal<Holdings>();
  const std::lock_guard lock(holdings.mutex);
  if (!holdings.held.contains({kind, key})) holdings.add(kind, key, call);
}

void mark_ended(const Context& context) {
  auto& holdings = immortal<Holdings>();
  const std::lock_guard lock(holdings.mutex);
  holdings.held.emplace(std::pair(Kind::ended, address_of(&context)),
                        Holding{&context, "after an earlier fault or hang"});
}

bool record_old_runtime() { return !immortal<Holdings>().has_old_runtime.exchange(true); }

bool has_old_runtime() { return immortal<Holdings>().has_old_runtime; }

bool any_mapped_on_host() {
  const std::vector<HostMapping> readable = readable_mappings();
  auto& holdings = immortal<Holdings>();
  const std::lock_guard lock(holdings.mutex);
  return std::any_of(holdings.held.begin(), holdings.held.end(), [&](const auto& each) {
    const Kind kind = each.first.first;
    const auto holds_it = [&](const HostMapping& mapping) {
      return mapping.range.contains(each.first.second);
    };
    const bool is_address =
        kind == Kind::driver_memory || kind == Kind::stream_ordered || kind == Kind::foreign_mapping;
    return kind == Kind::managed_memory || kind == Kind::unknown ||
           (is_address && std::any_of(readable.begin(), readable.end(), holds_it));
  });
}

RecoveryBlockers blockers() {
  auto& holdings = immortal<Holdings>();
  const std::lock_guard lock(holdings.mutex);
  std::map<Kind, std::set<std::string_view>> calls;
  for (const auto& [place, holding] : holdings.held) calls[place.first].insert(holding.call);
  RecoveryBlockers found;
  if (holdings.has_old_runtime)
    found.push_back(
        {.what = "the modules of a CUDA 11 runtime, which unstick can't see", .outlasts_reset = true});
  for (const auto& [kind, names] : calls) {
    std::string listed;
    for (const std::string_view name : names) listed.append(listed.empty() ? "" : ", ").append(name);
    found.push_back({fmt::format("{} ({})", describe(kind).name, listed), describe(kind).is_resettable});
  }
  return found;
}

void give_up_resettable() {
  auto& holdings = immortal<Holdings>();
  const std::lock_guard lock(holdings.mutex);
  std::erase_if(holdings.held, [](const auto& each) { return describe(each.first.first).is_resettable; });
}

void forget(const Context& context, bool abandon) {
  auto& holdings = immortal<Holdings>();
  const std::lock_guard lock(holdings.mutex);
  for (auto each = holdings.held.begin(); each != holdings.held.end();) {
    const auto [kind, key] = each->first;
    const Context* owner = each->second.context;
    const bool is_ownerless = owner == nullptr || !owner->is_active();
    const bool goes =
        abandon ? owner == &context || is_ownerless : owner == &context && !describe(kind).outlives_context;
    // The object may come to stand for another context.
    if (owner == &context && context.is_destroyed()) each->second.context = nullptr;
    if (goes && abandon) holdings.orphans.insert(key);
    each = goes ? holdings.held.erase(each) : std::next(each);
  }
  holdings.any_orphans = !holdings.orphans.empty();
}

bool is_orphan(uint64_t key) {
  auto& holdings = immortal<Holdings>();
  if (!holdings.any_orphans || driver::generation() == 0) return false;
  const std::lock_guard lock(holdings.mutex);
  return holdings.orphans.contains(key);
}

}  // namespace unstick::objects::uncarried
