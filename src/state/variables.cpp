#include "state/variables.hpp"

#include <unistd.h>

#include "support/bytes.hpp"
#include "support/mapping.hpp"

namespace unstick::state::variables {
namespace {

struct Address {
  Range range;
  std::shared_ptr<Variable> variable;
};

using Addresses = std::map<uint64_t, Address>;

struct Known {
  std::mutex mutex;
  Addresses addresses;
  std::atomic<uint64_t> changes = 1;
  std::vector<Mapping> guards;

  void add(const std::shared_ptr<Variable>& variable) {
    const Range range = variable->range();
    addresses[range.start] = {range, variable};
    detail::lowest = std::min(detail::lowest.load(), range.start);
    detail::highest = std::max(detail::highest.load(), range.end());
    ++changes;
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
  const auto found = known.addresses.find(range.start);
  if (found != known.addresses.end() && found->second.variable->range().start == range.start) return;
  known.add(std::make_shared<Variable>(code, context, name, range));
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
  for (const auto& [start, each] : known.addresses) {
    if (each.variable->range().start == start) found.push_back(each.variable);
  }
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

void guard_old_addresses() {
  const auto page = static_cast<uint64_t>(getpagesize());
  for (const auto& variable : all()) {
    const Range range = variable->range();
    // Page by page, since variables share pages.
    for (uint64_t start = range.start / page * page; start < range.end(); start += page) {
      if (Mapping guard = Mapping::placeholder({start, page}))
        immortal<Known>().guards.push_back(std::move(guard));
    }
  }
}

void restore() {
  auto& known = immortal<Known>();
  for (const auto& variable : all()) {
    variable->restore();
    const std::lock_guard lock(known.mutex);
    known.add(variable);
  }
}

}  // namespace unstick::state::variables
