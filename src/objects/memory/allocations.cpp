#include "objects/memory/allocations.hpp"

#include "objects/core/captures.hpp"
#include "support/mutex.hpp"

namespace unstick::objects::allocations {
namespace {

struct Claim {
  Range range;
};

struct Freed {
  Range range;
  uint64_t number;
};

struct Index {
  void mark_freed(Range range) {
    constexpr size_t most_remembered = 4096;
    if (freed.size() == most_remembered) freed.pop_front();
    freed.push_back({range, ++detail::frees});
  }

  SharedMutex<LockKind::allocations> mutex;
  std::map<uint64_t, Claim> claims;
  std::map<uint64_t, Allocation> live;
  std::map<const Context*, std::vector<Allocation>> withdrawn;
  Ring<Freed> freed;
  uint64_t withdrawals = 0;
  uint64_t last_id = uint64_t{1} << 48;  // Far from the driver's own buffer ids.
};

}  // namespace

void claim(Range range) {
  auto& index = immortal<Index>();
  const std::lock_guard lock(index.mutex);
  index.claims[range.start] = {range};
}

void disclaim(uint64_t start) {
  auto& index = immortal<Index>();
  const std::lock_guard lock(index.mutex);
  index.claims.erase(start);
}

Place locate(uint64_t address) {
  auto& index = immortal<Index>();
  const std::shared_lock lock(index.mutex);
  if (entry_at(index.claims, address) == nullptr) return {};
  const Allocation* found = entry_at(index.live, address);
  return {true, found != nullptr ? std::optional(*found) : std::nullopt};
}

uint64_t make(Allocation wanted) {
  if (wanted.on_device) wanted.charge = budget::charge(wanted.context->device(), wanted.range.size);
  wanted.range.start = wanted.heap->allocate(wanted.range.size);
  add(wanted);
  return wanted.range.start;
}

CUdevice Allocation::device() const {
  return graph_device ? *graph_device : pool ? pool_device : context->device();
}

void add(Allocation made) {
  auto& index = immortal<Index>();
  const std::lock_guard lock(index.mutex);
  made.id = ++index.last_id;
  const uint64_t start = made.range.start;
  index.live.insert_or_assign(start, std::move(made));
}

std::optional<Allocation> remove(uint64_t start) {
  auto& index = immortal<Index>();
  const std::lock_guard lock(index.mutex);
  const auto node = index.live.extract(start);
  if (!node) return std::nullopt;
  index.mark_freed(node.mapped().range);
  return std::move(node.mapped());
}

void free_now(uint64_t start) {
  if (const std::optional<Allocation> gone = remove(start)) gone->heap->free(gone->range);
}

void withdraw(uint64_t start) {
  auto& index = immortal<Index>();
  const std::lock_guard lock(index.mutex);
  const auto node = index.live.extract(start);
  if (!node) return;
  index.mark_freed(node.mapped().range);
  node.mapped().withdrawal = ++index.withdrawals;
  index.withdrawn[node.mapped().context].push_back(node.mapped());
}

bool give_back(const Allocation& withdrawn) {
  auto& index = immortal<Index>();
  const std::lock_guard lock(index.mutex);
  const auto is_it = [&](const Allocation& each) { return each.id == withdrawn.id; };
  if (std::erase_if(index.withdrawn[withdrawn.context], is_it) == 0) return false;
  index.live.emplace(withdrawn.range.start, withdrawn);
  return true;
}

CUresult reclaim(Context& context, FunctionRef<CUresult(bool any_pinned)> finish) {
  auto& index = immortal<Index>();
  const std::shared_lock no_new_captures(captures::gate());
  if (captures::any_open()) return CUDA_SUCCESS;

  std::unique_lock lock(index.mutex);
  // Allocations withdrawn during the wait are not covered: their work may be later still.
  const uint64_t covered = index.withdrawals;
  const auto& withdrawn = index.withdrawn[&context];
  const bool any_pinned =
      std::any_of(withdrawn.begin(), withdrawn.end(), [](auto& each) { return !each.on_device; });
  lock.unlock();
  if (const CUresult result = finish(any_pinned); result != CUDA_SUCCESS) return result;

  lock.lock();
  std::vector<Allocation> freed;
  std::erase_if(index.withdrawn[&context], [&](const Allocation& each) {
    if (each.withdrawal <= covered) freed.push_back(each);
    return each.withdrawal <= covered;
  });
  lock.unlock();
  for (const Allocation& each : freed) each.heap->free(each.range);
  return CUDA_SUCCESS;
}

bool any_withdrawn(const Context& context) {
  auto& index = immortal<Index>();
  const std::shared_lock lock(index.mutex);
  const auto found = index.withdrawn.find(&context);
  return found != index.withdrawn.end() && !found->second.empty();
}

void set_sync_memops(uint64_t address, bool value) {
  auto& index = immortal<Index>();
  const std::lock_guard lock(index.mutex);
  if (Allocation* found = entry_at(index.live, address)) found->sync_memops = value;
}

void forget(const Context& context) {
  auto& index = immortal<Index>();
  const std::lock_guard lock(index.mutex);
  std::erase_if(index.live, [&](const auto& each) { return each.second.context == &context; });
  index.withdrawn.erase(&context);
}

std::optional<Range> freed_at(uint64_t address, uint64_t frees_by_then) {
  auto& index = immortal<Index>();
  const std::shared_lock lock(index.mutex);
  // A pointer to just past the end of a buffer is a common argument.
  if (entry_at(index.live, address) != nullptr || entry_at(index.live, address - 1) != nullptr)
    return std::nullopt;
  for (size_t i = index.freed.size(); i-- > 0;) {
    const Freed& each = index.freed[i];
    const bool is_later = each.number > frees_by_then;
    if (each.range.contains(address) || (is_later && address == each.range.end()))
      return is_later ? std::nullopt : std::optional(each.range);
  }
  return std::nullopt;
}

std::vector<Allocation> all() {
  std::vector<Allocation> live;
  for_each([&](const Allocation& each) { live.push_back(each); });
  return live;
}

void for_each(FunctionRef<void(const Allocation&)> visit) {
  auto& index = immortal<Index>();
  const std::shared_lock lock(index.mutex);
  for (const auto& [start, each] : index.live) visit(each);
}

Totals on_devices() {
  auto& index = immortal<Index>();
  const std::shared_lock lock(index.mutex);
  Totals totals;
  for (const auto& [start, each] : index.live) {
    if (!each.on_device || each.is_variable) continue;
    ++totals.buffers;
    totals.bytes += each.range.size;
  }
  return totals;
}

}  // namespace unstick::objects::allocations
