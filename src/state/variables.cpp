#include "state/variables.hpp"

#include "support/bytes.hpp"

namespace unstick::state::variables {
namespace {

struct Address {
  Range range;
  std::shared_ptr<Variable> variable;
  bool is_held = false;  ///< By the program. Any other is forgotten with its instance.
};

using Addresses = std::map<uint64_t, Address>;

struct Known {
  std::mutex mutex;
  Addresses addresses;
  std::atomic<uint64_t> changes = 1;
  std::map<std::tuple<const Code*, const Context*, std::string>, std::shared_ptr<Variable>> by_name;

  Address& add(Code& code, Context& context, const std::string& name, Range range) {
    const auto found = addresses.find(range.start);
    if (found != addresses.end() && found->second.variable->range().start == range.start)
      return found->second;
    return add(by_name[{&code, &context, name}] = std::make_shared<Variable>(code, context, name, range));
  }

  Address& add(const std::shared_ptr<Variable>& variable) {
    const Range range = variable->range();
    detail::lowest = std::min(detail::lowest.load(), range.start);
    detail::highest = std::max(detail::highest.load(), range.end());
    ++changes;
    return addresses[range.start] = {range, variable};
  }
};

/// A thread's own copy, so that a launch takes no lock.
struct Snapshot {
  Addresses addresses;
  uint64_t changes = 0;
};

void forget_if(FunctionRef<bool(const Variable&)> is_gone) {
  auto& known = immortal<Known>();
  const std::lock_guard lock(known.mutex);
  std::erase_if(known.by_name, [&](const auto& each) { return is_gone(*each.second); });
  if (std::erase_if(known.addresses, [&](const auto& each) { return is_gone(*each.second.variable); }) > 0) {
    ++known.changes;
  }
}

}  // namespace

Variable* detail::look_up(uint64_t& address) {
  auto& known = immortal<Known>();
  Snapshot& snapshot = PerThread<Snapshot>::get();
  if (snapshot.changes != known.changes.load(std::memory_order_acquire)) {
    const std::lock_guard lock(known.mutex);
    snapshot = {known.addresses, known.changes};
  }
  const Address* found = entry_at(snapshot.addresses, address);
  if (found == nullptr) return nullptr;
  address += found->variable->range().start - found->range.start;
  return found->variable.get();
}

void note(Code& code, Context& context, const char* name, Range range) {
  auto& known = immortal<Known>();
  const std::lock_guard lock(known.mutex);
  Address& address = known.add(code, context, name, range);
  address.is_held = true;
  if (address.variable->lasting_address == 0) address.variable->lasting_address = range.start;
}

std::shared_ptr<Variable> named(Code& code, Context& context, const std::string& name) {
  auto& known = immortal<Known>();
  std::unique_lock lock(known.mutex);
  if (const auto found = known.by_name.find({&code, &context, name}); found != known.by_name.end())
    return found->second;
  lock.unlock();
  const driver::ScopedContext scope(context.real());
  CUdeviceptr start = 0;
  size_t size = 0;
  DRIVER(cuModuleGetGlobal_v2).or_throw(&start, &size, code.real_module(), name.c_str());
  lock.lock();
  return known.add(code, context, name, {start, size}).variable;
}

uint64_t resolve_unseen(uint64_t address) {
  if (Variable* variable = resolve(address))
    variable->change_escapes([](Variable::Escapes& escapes) { escapes.written_unseen = true; });
  return address;
}

uint64_t lasting(uint64_t address) {
  uint64_t resolved = address;
  const Variable* variable = resolve(resolved);
  const bool has_one = variable != nullptr && variable->lasting_address != 0;
  return has_one ? variable->lasting_address + (resolved - variable->range().start) : address;
}

void scan_upload(const void* bytes, size_t size) {
  constexpr size_t largest_scanned = 4096;
  if (!any() || size > largest_scanned) return;
  for (size_t offset = 0; offset + sizeof(uint64_t) <= size; offset += sizeof(uint64_t)) {
    auto word = load_unaligned<uint64_t>(static_cast<const char*>(bytes) + offset);
    if (Variable* variable = resolve(word)) {
      variable->change_escapes([](Variable::Escapes& escapes) { escapes.address_stored = true; });
    }
  }
}

std::vector<std::shared_ptr<Variable>> all() {
  auto& known = immortal<Known>();
  const std::lock_guard lock(known.mutex);
  std::vector<std::shared_ptr<Variable>> found;
  for (const auto& [name, variable] : known.by_name) found.push_back(variable);
  return found;
}

void forget(const Code& code) {
  for (const auto& variable : all()) {
    if (&variable->code() == &code) variable->release_mirror();
    variable->change_escapes([&](Variable::Escapes& escapes) {
      // There is no telling any more what those kernels did with it.
      const auto is_gone = [&](const Variable::Passed& each) { return &each.kernel->code() == &code; };
      escapes.written_unseen |= std::erase_if(escapes.passed, is_gone) > 0;
    });
  }
  forget_if([&](const Variable& variable) { return &variable.code() == &code; });
}

void forget(const Context& context) {
  forget_if([&](const Variable& variable) { return &variable.context() == &context; });
  for (const auto& variable : all()) {
    variable->change_escapes([&](Variable::Escapes& escapes) {
      const auto is_gone = [&](const Variable::Passed& each) {
        return each.kernel->code().belongs_to(context);
      };
      escapes.written_unseen |= std::erase_if(escapes.passed, is_gone) > 0;
    });
  }
}

std::vector<Range> held_addresses() {
  auto& known = immortal<Known>();
  const std::lock_guard lock(known.mutex);
  std::vector<Range> held;
  for (const auto& [name, variable] : known.by_name) {
    const Address* current = entry_at(known.addresses, variable->range().start);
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
  for (const auto& variable : all()) {
    variable->restore();
    const std::lock_guard again(known.mutex);
    known.add(variable);
  }
}

}  // namespace unstick::state::variables
