#include "state/host_work.hpp"

#include <condition_variable>

#include "state/stopper.hpp"
#include "support/background.hpp"
#include "support/immortal.hpp"

namespace unstick::state::host_work {
namespace {

struct Pending {
  std::mutex mutex;
  std::map<uint64_t, Work> by_ticket;
  uint64_t last_ticket = 0;
  std::set<uint64_t> running;
  std::set<uint64_t> abandoned;  // Until they have returned.
  std::condition_variable returned;

  auto claim(void* ticket) {
    const std::lock_guard lock(mutex);
    auto node = by_ticket.extract(address_of(ticket));
    if (node && node.mapped().callback != nullptr) running.insert(node.key());
    return node;
  }

  void note_returned(void* ticket) {
    const std::lock_guard lock(mutex);
    running.erase(address_of(ticket));
    if (abandoned.erase(address_of(ticket)) > 0) returned.notify_all();
  }
};

}  // namespace

CUresult submit(const Work& work, FunctionRef<CUresult(void* ticket)> in_driver) {
  auto& pending = immortal<Pending>();
  std::unique_lock lock(pending.mutex);
  void* ticket = as_pointer(pending.by_ticket.emplace(++pending.last_ticket, work).first->first);
  lock.unlock();
  const CUresult result = in_driver(ticket);
  if (result != CUDA_SUCCESS && pending.claim(ticket)) pending.note_returned(ticket);
  return result;
}

void run_function(void* ticket) { run_callback(nullptr, CUDA_SUCCESS, ticket); }

void run_callback(CUstream, CUresult status, void* ticket) {
  const auto node = immortal<Pending>().claim(ticket);
  if (!node) return;
  const Work& work = node.mapped();
  if (work.function != nullptr) return work.function(work.data);
  status = work.status != CUDA_SUCCESS ? work.status : stopper::as_told(status, work.generation);
  work.callback(work.held, status, work.data);
  immortal<Pending>().note_returned(ticket);
}

void abandon(CUresult error) {
  auto& pending = immortal<Pending>();
  const std::lock_guard lock(pending.mutex);
  std::erase_if(pending.by_ticket, [](const auto& each) { return each.second.function != nullptr; });
  for (auto& [ticket, work] : pending.by_ticket) {
    if (work.status == CUDA_SUCCESS) work.status = error;
    pending.abandoned.insert(ticket);
  }
  pending.abandoned.insert(pending.running.begin(), pending.running.end());
  if (pending.by_ticket.empty()) return;
  start_in_background([tickets = pending.abandoned] {
    for (const uint64_t ticket : tickets) run_function(as_pointer(ticket));
  });
}

void wait_for_abandoned() {
  constexpr std::chrono::seconds patience{5};
  auto& pending = immortal<Pending>();
  std::unique_lock lock(pending.mutex);
  pending.returned.wait_for(lock, patience, [&] { return pending.abandoned.empty(); });
}

}  // namespace unstick::state::host_work
