#include "state/host_work.hpp"

#include "support/immortal.hpp"

namespace unstick::state::host_work {
namespace {

struct Pending {
  std::mutex mutex;
  std::map<uint64_t, Work> by_ticket;
  uint64_t last_ticket = 0;

  auto claim(void* ticket) {
    const std::lock_guard lock(mutex);
    return by_ticket.extract(address_of(ticket));
  }
};

}  // namespace

CUresult submit(const Work& work, FunctionRef<CUresult(void* ticket)> in_driver) {
  auto& pending = immortal<Pending>();
  std::unique_lock lock(pending.mutex);
  void* ticket = as_pointer(pending.by_ticket.emplace(++pending.last_ticket, work).first->first);
  lock.unlock();
  const CUresult result = in_driver(ticket);
  if (result != CUDA_SUCCESS) pending.claim(ticket);
  return result;
}

void run_function(void* ticket) { run_callback(nullptr, CUDA_SUCCESS, ticket); }

void run_callback(CUstream, CUresult status, void* ticket) {
  const auto node = immortal<Pending>().claim(ticket);
  if (!node) return;
  const Work& work = node.mapped();
  if (work.function != nullptr) return work.function(work.data);
  work.callback(work.held, work.status != CUDA_SUCCESS ? work.status : status, work.data);
}

std::function<void()> abandon(CUresult error) {
  auto& pending = immortal<Pending>();
  const std::lock_guard lock(pending.mutex);
  std::erase_if(pending.by_ticket, [](const auto& each) { return each.second.function != nullptr; });
  std::vector<uint64_t> tickets;
  for (auto& [ticket, work] : pending.by_ticket) {
    if (work.status == CUDA_SUCCESS) work.status = error;
    tickets.push_back(ticket);
  }
  return [tickets = std::move(tickets)] {
    for (const uint64_t ticket : tickets) run_function(as_pointer(ticket));
  };
}

}  // namespace unstick::state::host_work
