#include "objects/memory/reservations.hpp"

#include "objects/memory/arena.hpp"
#include "support/immortal.hpp"
#include "support/mutex.hpp"

namespace unstick::objects::reservations {
namespace {

struct Reserved {
  struct Entry {
    Range range;
  };
  Mutex<LockKind::app_reservations> mutex;
  std::map<uint64_t, Entry> by_start;
};

}  // namespace

uint64_t make(size_t size, size_t alignment, uint64_t hint) {
  const uint64_t start = Arena::lent().take(size, alignment, hint).start;
  auto& reserved = immortal<Reserved>();
  const std::lock_guard lock(reserved.mutex);
  reserved.by_start[start] = {{start, size}};
  return start;
}

void end(Range range) {
  auto& reserved = immortal<Reserved>();
  const std::lock_guard lock(reserved.mutex);
  if (reserved.by_start.erase(range.start) > 0) Arena::lent().give(range);
}

std::optional<Range> around(uint64_t address) {
  auto& reserved = immortal<Reserved>();
  const std::lock_guard lock(reserved.mutex);
  const auto* found = entry_at(reserved.by_start, address);
  return found != nullptr ? std::optional(found->range) : std::nullopt;
}

}  // namespace unstick::objects::reservations
