#include "driver/call_gate.hpp"

#include <linux/membarrier.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <vector>

#include "driver/pytorch.hpp"
#include "support/immortal.hpp"
#include "support/mutex.hpp"
#include "support/poll.hpp"

namespace unstick::driver {
namespace {

bool call_membarrier(int command) { return syscall(SYS_membarrier, command, 0, 0) == 0; }

struct GateThreads {
  const bool can_force_fences = call_membarrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED);
  Mutex<LockKind::gate_threads> mutex;
  std::vector<const detail::GateThread*> all;
};

}  // namespace

detail::GateThread::GateThread() {
  auto& threads = immortal<GateThreads>();
  const std::lock_guard lock(threads.mutex);
  threads.all.push_back(this);
  needs_fence = !threads.can_force_fences;
  holds_up_main = gettid() == getpid() || pytorch::is_autograd_thread();
}

detail::GateThread::~GateThread() {
  auto& threads = immortal<GateThreads>();
  const std::lock_guard lock(threads.mutex);
  std::erase(threads.all, this);
}

void detail::GateThread::wait_outside() {
  while (is_closed) {
    inside = false;
    is_closed.wait(true);
    inside = true;
  }
}

bool run_if_gate_open(FunctionRef<void()> body) {
  detail::GateThread& thread = PerThread<detail::GateThread>::get();
  thread.inside = true;
  const bool is_open = !detail::is_closed;
  const std::unique_ptr<detail::GateThread, void (*)(detail::GateThread*)> leaves(
      &thread, [](detail::GateThread* own) { own->inside = false; });
  if (is_open) body();
  return is_open;
}

uint64_t call_holding_up_main_thread() {
  auto& threads = immortal<GateThreads>();
  const std::lock_guard lock(threads.mutex);
  for (const detail::GateThread* each : threads.all) {
    if (each->holds_up_main && each->inside) return reinterpret_cast<uint64_t>(each) + (each->calls << 16U);
  }
  return 0;
}

ExclusiveScope::ExclusiveScope() {
  ++owner_.depth;
  detail::is_closed = true;
  // A sandbox may have forbidden membarrier(2) since it was registered. No store stays unseen for as long as
  // the sleep.
  if (!owner_.needs_fence && !call_membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED))
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
}

ExclusiveScope::~ExclusiveScope() {
  --owner_.depth;
  detail::is_closed = false;
  detail::is_closed.notify_all();
}

bool ExclusiveScope::wait_until_empty(std::chrono::seconds patience) const {
  return poll(patience, [&] {
    auto& threads = immortal<GateThreads>();
    const std::lock_guard lock(threads.mutex);
    return std::none_of(threads.all.begin(), threads.all.end(),
                        [&](const detail::GateThread* each) { return each != &owner_ && each->inside; });
  });
}

}  // namespace unstick::driver
