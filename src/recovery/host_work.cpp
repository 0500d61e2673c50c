#include "recovery/host_work.hpp"

#include <deque>
#include <functional>

#include "deadline/kernel_killer.hpp"
#include "lost_work/queuer.hpp"
#include "support/background.hpp"
#include "support/files.hpp"
#include "support/immortal.hpp"
#include "support/mutex.hpp"
#include "support/poll.hpp"

namespace unstick::recovery::host_work {
namespace {

using Claimed = std::map<uint64_t, Work>::node_type;

struct Pending {
  Mutex<LockKind::host_work> mutex;
  std::map<uint64_t, Work> by_ticket;
  uint64_t last_ticket = 0;
  std::set<uint64_t> running;
  std::set<uint64_t> abandoned;                // Until they have returned.
  uint64_t last_reporting = 0;                 // The last of those that puts an error in XLA's results.
  std::deque<std::function<void()>> deferred;  // Each stays until it has returned.
  ConditionVariable returned;

  /// An old instance may still come to abandoned work, and the switch may be waiting for that thread.
  Claimed claim(void* ticket, bool is_for_driver = false) {
    const std::lock_guard lock(mutex);
    Claimed node;
    if (!is_for_driver || !abandoned.contains(address_of(ticket)))
      node = by_ticket.extract(address_of(ticket));
    if (node && node.mapped().callback != nullptr) running.insert(node.key());
    return node;
  }

  void mark_returned(void* ticket) {
    const std::lock_guard lock(mutex);
    running.erase(address_of(ticket));
    if (abandoned.erase(address_of(ticket)) > 0) returned.notify_all();
  }
};

bool is_asleep(int thread) {
  const std::string line = read_file("/proc/self/task/" + std::to_string(thread) + "/stat");
  return line.compare(std::min(line.rfind(')'), line.size()), 3, ") S") == 0;
}

/// A thread that is running may have found an operation's inputs good, and be about to queue it. Such a
/// thread stays stopped, so that its next operation fails.
void resume_sleeping_threads() {
  constexpr std::chrono::milliseconds patience{50};
  for (const int each : lost_work::tracker().paused()) {
    if (poll(patience, [&] { return is_asleep(each); })) lost_work::tracker().resume(each);
  }
}

void run(const Claimed& node, CUresult status) {
  if (!node) return;
  const Work& work = node.mapped();
  if (status == CUDA_SUCCESS && work.position.timeline)
    objects::confirm(*work.position.timeline, work.position.begun, work.position.begun);
  if (work.function != nullptr) {
    work.function(work.data);
  } else {
    status = work.status != CUDA_SUCCESS ? work.status
                                         : deadline::kernel_killer::as_reported(status, work.generation);
    work.callback(work.app_side, status, work.data);
  }
  immortal<Pending>().mark_returned(as_pointer(node.key()));
}

void run_deferred() {
  auto& pending = immortal<Pending>();
  for (std::unique_lock lock(pending.mutex); !pending.deferred.empty(); pending.deferred.pop_front()) {
    const std::function<void()>& job = pending.deferred.front();
    lock.unlock();
    job();
    lock.lock();
  }
}

/// Runs it on a thread of ours, after those that were deferred before it, so that a stream keeps its order.
void defer(std::function<void()> job) {
  auto& pending = immortal<Pending>();
  std::unique_lock lock(pending.mutex);
  pending.deferred.push_back(std::move(job));
  if (pending.deferred.size() > 1) return;
  lock.unlock();
  if (!start_in_background(run_deferred)) run_deferred();
}

}  // namespace

CUresult submit(const Work& work, FunctionRef<CUresult(void* ticket)> in_driver) {
  auto& pending = immortal<Pending>();
  std::unique_lock lock(pending.mutex);
  void* ticket = as_pointer(pending.by_ticket.emplace(++pending.last_ticket, work).first->first);
  lock.unlock();
  const CUresult result = in_driver(ticket);
  if (result != CUDA_SUCCESS && pending.claim(ticket)) pending.mark_returned(ticket);
  return result;
}

void run_function(void* ticket) { run_callback(nullptr, CUDA_SUCCESS, ticket); }

void run_callback(CUstream, CUresult status, void* ticket) {
  Claimed node = immortal<Pending>().claim(ticket, true);
  // A hung kernel can't be ended while the driver's thread is in a callback, which may need the waiter's
  // lock.
  if (node && status != CUDA_SUCCESS && deadline::kernel_killer::has_fired(node.mapped().generation))
    return defer([held = std::make_shared<Claimed>(std::move(node)), status] { run(*held, status); });
  run(node, status);
}

std::map<uint64_t, Waiting> waiting() {
  const driver::LoadedCode code;
  auto& pending = immortal<Pending>();
  const std::lock_guard lock(pending.mutex);
  std::map<uint64_t, Waiting> found;
  for (const auto& [ticket, work] : pending.by_ticket) {
    if (work.position.timeline)
      found[ticket] = {work.position, driver::xla::examine(work.function, work.data, code)};
  }
  return found;
}

bool abandon(CUresult error) {
  using driver::xla::Callback;
  const std::map<uint64_t, Waiting> lost = waiting();
  auto& pending = immortal<Pending>();
  const std::lock_guard lock(pending.mutex);
  for (const auto& [ticket, each] : lost) {
    const auto found = pending.by_ticket.find(ticket);
    if (found == pending.by_ticket.end()) continue;
    Work& work = found->second;
    if (each.kind == Callback::silent || each.kind == Callback::reporting) {
      driver::xla::make_fail(work.data);
    } else if (work.function != nullptr) {
      pending.by_ticket.erase(found);
      continue;
    }
    if (each.kind == Callback::reporting) pending.last_reporting = ticket;
    work.position = {};
    if (work.status == CUDA_SUCCESS) work.status = error;
    pending.abandoned.insert(ticket);
  }
  pending.abandoned.insert(pending.running.begin(), pending.running.end());
  return !lost.empty();
}

void run_abandoned() {
  auto& pending = immortal<Pending>();
  std::unique_lock lock(pending.mutex);
  const std::set<uint64_t> tickets = pending.abandoned;
  const uint64_t last_reporting = pending.last_reporting;
  lock.unlock();
  if (!tickets.contains(last_reporting)) {
    for (const int each : lost_work::tracker().paused()) lost_work::tracker().resume(each);
  }
  if (tickets.empty()) return;
  defer([=] {
    for (const uint64_t ticket : tickets) {
      // The last error may wake a thread, whose next operation must then succeed.
      if (ticket == last_reporting) resume_sleeping_threads();
      run(immortal<Pending>().claim(as_pointer(ticket)), CUDA_SUCCESS);
    }
  });
}

void wait_for_abandoned() {
  constexpr std::chrono::seconds patience{5};
  auto& pending = immortal<Pending>();
  std::unique_lock lock(pending.mutex);
  pending.returned.wait_for(lock, patience, [&] { return pending.abandoned.empty(); });
}

}  // namespace unstick::recovery::host_work
