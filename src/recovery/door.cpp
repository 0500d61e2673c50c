#include "recovery/door.hpp"

#include <linux/membarrier.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <mutex>
#include <vector>

#include "recovery/poll.hpp"
#include "support/immortal.hpp"

namespace unstick::recovery {
namespace {

bool call_membarrier(int command) { return syscall(SYS_membarrier, command, 0, 0) == 0; }

struct Visitors {
  const bool can_force_fences = call_membarrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED);
  std::mutex mutex;
  std::vector<const detail::Visitor*> all;
};

}  // namespace

detail::Visitor::Visitor() {
  auto& visitors = immortal<Visitors>();
  const std::lock_guard lock(visitors.mutex);
  visitors.all.push_back(this);
  needs_fence = !visitors.can_force_fences;
}

detail::Visitor::~Visitor() {
  auto& visitors = immortal<Visitors>();
  const std::lock_guard lock(visitors.mutex);
  std::erase(visitors.all, this);
}

void detail::Visitor::wait_outside() {
  while (door_closed) {
    inside = false;
    door_closed.wait(true);
    inside = true;
  }
}

bool visit_if_open(FunctionRef<void()> body) {
  detail::Visitor& visitor = PerThread<detail::Visitor>::get();
  visitor.inside = true;
  const bool is_open = !detail::door_closed;
  const std::unique_ptr<detail::Visitor, void (*)(detail::Visitor*)> leaves(
      &visitor, [](detail::Visitor* own) { own->inside = false; });
  if (is_open) body();
  return is_open;
}

ClosedDoor::ClosedDoor() {
  ++closer_.depth;
  detail::door_closed = true;
  // A sandbox may have forbidden it since. No store stays unseen for as long as that sleep.
  if (!closer_.needs_fence && !call_membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED))
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
}

ClosedDoor::~ClosedDoor() {
  --closer_.depth;
  detail::door_closed = false;
  detail::door_closed.notify_all();
}

bool ClosedDoor::wait_until_empty(std::chrono::seconds patience) const {
  return poll(patience, [&] {
    auto& visitors = immortal<Visitors>();
    const std::lock_guard lock(visitors.mutex);
    return std::none_of(visitors.all.begin(), visitors.all.end(),
                        [&](const detail::Visitor* each) { return each != &closer_ && each->inside; });
  });
}

}  // namespace unstick::recovery
