#include "objects/memory/sharing.hpp"

#include <bit>

#include "objects/memory/arena.hpp"
#include "objects/memory/mappings.hpp"
#include "support/descriptor_service.hpp"
#include "support/mutex.hpp"

namespace unstick::objects::sharing {
namespace {

struct Ticket {
  std::array<char, 8> mark;
  DescriptorService::Claim claim;
  uint64_t slab_size;
  uint64_t offset;
  uint64_t size;
};

constexpr std::array<char, 8> our_mark{'u', 'n', 's', 't', 'i', 'c', 'k', '1'};

struct Offered {
  const Context* context;
  Ticket ticket;
};

struct Opened {
  const Context* context;
  Ticket ticket;
  int references = 1;
};

struct Shares {
  Mutex<LockKind::shared_memory> mutex;
  DescriptorService& service = immortal<DescriptorService>();
  std::map<uint64_t, Offered> offered;
  std::map<uint64_t, Opened> opened;
};

std::atomic<bool> any_offered = false;

void unmap(uint64_t start, const Ticket& ticket) {
  allocations::remove(start);
  mappings::discard(start - ticket.offset);
  Arena::own().give({start - ticket.offset, ticket.slab_size});
}

}  // namespace

CUipcMemHandle offer(const allocations::Allocation& allocation) {
  const uint64_t start = allocation.range.start;
  auto& shares = immortal<Shares>();
  const std::lock_guard lock(shares.mutex);
  auto known = shares.offered.find(start);
  if (known == shares.offered.end()) {
    const mappings::Mapping slab = mappings::at(start).value();
    const auto claim = shares.service.offer(slab.physical->descriptor());
    if (!claim) throw driver::Failure(CUDA_ERROR_OPERATING_SYSTEM, "can't listen for other processes");
    const Ticket ticket{our_mark, *claim, slab.range.size, start - slab.range.start, allocation.range.size};
    known = shares.offered.emplace(start, Offered{allocation.context, ticket}).first;
    any_offered = true;
    slab.physical->mark_exported();
  }
  return std::bit_cast<CUipcMemHandle>(known->second.ticket);
}

bool is_offered(uint64_t start) {
  auto& shares = immortal<Shares>();
  const std::lock_guard lock(shares.mutex);
  return shares.offered.contains(start);
}

void withdraw(uint64_t start) {
  if (!any_offered) return;
  auto& shares = immortal<Shares>();
  const std::lock_guard lock(shares.mutex);
  if (const auto node = shares.offered.extract(start)) shares.service.withdraw(node.mapped().ticket.claim);
}

bool is_ours(const CUipcMemHandle& handle) { return std::bit_cast<Ticket>(handle).mark == our_mark; }

uint64_t open(Context& context, const CUipcMemHandle& handle) {
  const auto ticket = std::bit_cast<Ticket>(handle);
  auto& shares = immortal<Shares>();
  const std::lock_guard lock(shares.mutex);
  if (shares.service.is_own(ticket.claim))
    throw driver::Failure(CUDA_ERROR_INVALID_CONTEXT, "the memory is this process's own");
  for (auto& [start, each] : shares.opened) {
    if (each.context == &context && each.ticket.claim == ticket.claim) return ++each.references, start;
  }
  Descriptor descriptor = DescriptorService::fetch(ticket.claim);
  if (!descriptor || ticket.offset > ticket.slab_size || ticket.size > ticket.slab_size - ticket.offset)
    throw driver::Failure(CUDA_ERROR_INVALID_VALUE, "the memory is no longer on offer");
  CUmemGenericAllocationHandle memory = 0;
  DRIVER(cuMemImportFromShareableHandle)
      .or_throw(&memory, as_pointer(descriptor.get()), Physical::by_descriptor);
  std::shared_ptr<Physical> physical =
      Physical::imported(memory, std::move(descriptor), ticket.slab_size, {});
  const Range slab{Arena::own().take(ticket.slab_size).start, ticket.slab_size};
  const uint64_t start = slab.start + ticket.offset;
  try {
    const CUmemAccessDesc access{{CU_MEM_LOCATION_TYPE_DEVICE, context.device()},
                                 CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    mappings::map({slab, std::move(physical)});
    mappings::set_access(slab, {&access, 1});
  } catch (...) {
    unmap(start, ticket);
    throw;
  }
  allocations::add({.range = {start, ticket.size}, .context = &context});
  shares.opened.emplace(start, Opened{&context, ticket});
  return start;
}

void close(uint64_t start) {
  auto& shares = immortal<Shares>();
  const std::lock_guard lock(shares.mutex);
  const auto found = shares.opened.find(start);
  if (found == shares.opened.end())
    throw driver::Failure(CUDA_ERROR_INVALID_VALUE, "nothing was opened there");
  if (--found->second.references == 0) unmap(start, shares.opened.extract(found).mapped().ticket);
}

void forget(const Context& context) {
  auto& shares = immortal<Shares>();
  const std::lock_guard lock(shares.mutex);
  std::erase_if(shares.opened, [&](const auto& each) {
    if (each.second.context == &context) unmap(each.first, each.second.ticket);
    return each.second.context == &context;
  });
  std::erase_if(shares.offered, [&](const auto& each) {
    if (each.second.context != &context) return false;
    shares.service.withdraw(each.second.ticket.claim);
    return true;
  });
}

}  // namespace unstick::objects::sharing
