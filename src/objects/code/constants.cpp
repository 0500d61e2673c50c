#include "objects/code/constants.hpp"

#include <set>

#include "report/words.hpp"
#include "support/bytes.hpp"
#include "support/mutex.hpp"

namespace unstick::objects::constants {
namespace {

struct Address {
  Range range;
  std::shared_ptr<Constant> constant;
  bool is_held = false;  ///< By the program. Any other address is forgotten with its instance.
};

using Addresses = std::map<uint64_t, Address>;

struct Known {
  Mutex<LockKind::constants> mutex;
  Addresses addresses;
  std::atomic<uint64_t> changes = 1;
  std::map<std::tuple<const Code*, const Context*, std::string>, std::shared_ptr<Constant>> by_name;

  Address& add(const std::shared_ptr<Constant>& constant) {
    const Range range = constant->range();
    detail::lowest = std::min(detail::lowest.load(), range.start);
    detail::highest = std::max(detail::highest.load(), range.end() + 1);
    ++changes;
    return addresses[range.start] = {range, constant};
  }
};

/// A thread's own copy, so that a launch takes no lock.
struct Snapshot {
  Addresses addresses;
  uint64_t changes = 0;
};

/// The constants that the call which this thread is making may write, by their lasting addresses.
struct Written : std::set<uint64_t> {};

void forget_if(FunctionRef<bool(const Constant&)> is_gone) {
  auto& known = immortal<Known>();
  const std::lock_guard lock(known.mutex);
  std::erase_if(known.by_name, [&](const auto& each) { return is_gone(*each.second); });
  if (std::erase_if(known.addresses, [&](const auto& each) { return is_gone(*each.second.constant); }) > 0) {
    ++known.changes;
  }
}

}  // namespace

Constant* detail::look_up(uint64_t& address) {
  auto& known = immortal<Known>();
  Snapshot& snapshot = PerThread<Snapshot>::get();
  if (snapshot.changes != known.changes.load(std::memory_order_acquire)) {
    const std::lock_guard lock(known.mutex);
    snapshot = {known.addresses, known.changes};
  }
  const Address* found = entry_at(snapshot.addresses, address);
  if (found == nullptr) found = entry_at(snapshot.addresses, address - 1);
  if (found == nullptr) return nullptr;
  address += found->constant->range().start - found->range.start;
  return found->constant.get();
}

void note(Code& code, Context& context, const char* name, Range range) {
  auto& known = immortal<Known>();
  const std::lock_guard lock(known.mutex);
  std::shared_ptr<Constant>& constant = known.by_name[{&code, &context, name}];
  if (!constant) constant = std::make_shared<Constant>(code, context, name, range);
  known.add(constant).is_held = true;
}

uint64_t resolve_written(uint64_t address) {
  if (Constant* constant = resolve(address)) {
    constant->is_exposed = detail::any_exposed = true;
    PerThread<Written>::get().insert(constant->lasting_address);
  }
  return address;
}

void detail::follow(Stream& stream, bool is_graph) {
  Written written = std::exchange(PerThread<Written>::get(), {});
  for (const auto& each : is_graph ? all() : std::vector<std::shared_ptr<Constant>>()) {
    if (each->is_exposed) written.insert(each->lasting_address);
  }
  for (uint64_t address : written) {
    if (Constant* constant = resolve(address)) constant->mirror(constant->range(), stream.driver_handle());
  }
}

uint64_t lasting(uint64_t address) {
  uint64_t resolved = address;
  const Constant* constant = resolve(resolved);
  return constant != nullptr ? constant->lasting_address + (resolved - constant->range().start) : address;
}

void list_stale(std::vector<StaleAddress>& into) {
  auto& known = immortal<Known>();
  const std::lock_guard lock(known.mutex);
  for (const auto& [start, each] : known.addresses)
    into.push_back(stale_constant(each.range, each.constant->name()));
}

RecoveryBlockers blockers() {
  RecoveryBlockers found;
  for (const auto& each : all()) {
    if (each->is_lost())
      found.push_back(
          {"the constant " + report::demangled(each->name()) + ", a write to which could not be followed",
           true});
  }
  return found;
}

std::vector<std::shared_ptr<Constant>> all() {
  auto& known = immortal<Known>();
  const std::lock_guard lock(known.mutex);
  std::vector<std::shared_ptr<Constant>> found;
  for (const auto& [name, constant] : known.by_name) found.push_back(constant);
  return found;
}

void forget(const Code& code) {
  for (const auto& constant : all()) {
    if (&constant->code() == &code) constant->release_mirror();
  }
  forget_if([&](const Constant& constant) { return &constant.code() == &code; });
}

void forget(const Context& context) {
  forget_if([&](const Constant& constant) { return &constant.context() == &context; });
}

std::vector<Range> held_addresses() {
  auto& known = immortal<Known>();
  const std::lock_guard lock(known.mutex);
  std::vector<Range> held;
  for (const auto& [name, constant] : known.by_name) {
    const Address* current = entry_at(known.addresses, constant->range().start);
    if (current != nullptr && current->is_held) held.push_back(current->range);
  }
  return held;
}

void restore() {
  auto& known = immortal<Known>();
  std::unique_lock lock(known.mutex);
  std::erase_if(known.addresses, [](const auto& each) { return !each.second.is_held; });
  ++known.changes;
  lock.unlock();
  for (const auto& constant : all()) {
    constant->restore();
    const std::lock_guard again(known.mutex);
    known.add(constant);
  }
}

}  // namespace unstick::objects::constants
