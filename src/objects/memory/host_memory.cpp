#include "objects/memory/host_memory.hpp"

#include "objects/core/uncarried.hpp"
#include "objects/memory/allocations.hpp"
#include "objects/memory/heaps.hpp"
#include "support/host_mappings.hpp"
#include "support/mapping.hpp"
#include "support/mutex.hpp"

namespace unstick::objects::host_memory {
namespace {

bool keeps_addresses(CUdevice device) {
  return driver::attribute_of(device, CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM) != 0;
}

class PinnedHeap final : public Heap {
 public:
  explicit PinnedHeap(Context& context) : Heap({.page = size_t{2} << 20}), context_(context) {}

  /// Only once the context has ended, and its registrations with it.
  ~PinnedHeap() override {
    for (const auto& [start, chunk] : chunks_) allocations::disclaim(start);
  }

  void restore() {
    const std::lock_guard lock(mutex_);
    for (const auto& [start, chunk] : chunks_) pin(chunk);
  }

 private:
  struct Chunk {
    Mapping pages;
    size_t size;
  };

  uint64_t acquire(size_t size) override {
    Chunk chunk{Mapping::shared_memory(size), size};
    if (!chunk.pages) throw driver::Failure(CUDA_ERROR_OUT_OF_MEMORY, "no host memory");
    pin(chunk);
    const uint64_t start = address_of(chunk.pages.data());
    allocations::claim({start, size});
    chunks_.emplace(start, std::move(chunk));
    return start;
  }

  void release(uint64_t start) override {
    // Pages that the driver still has registered must stay, or their addresses could be used again.
    if (DRIVER(cuMemHostUnregister)(as_pointer(start)) != CUDA_SUCCESS) return;
    allocations::disclaim(start);
    chunks_.erase(start);
  }

  void pin(const Chunk& chunk) const {
    const driver::ScopedContext scope(context_.driver_handle());
    DRIVER(cuMemHostRegister_v2)
        .or_throw(chunk.pages.data(), chunk.size, CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP);
  }

  Context& context_;
  std::map<uint64_t, Chunk> chunks_;
};

struct Registration {
  Context* context;
  size_t size;
  unsigned flags;
};

struct Registrations {
  Mutex<LockKind::host_registrations> mutex;
  // An address has several for a moment, if one thread registers pages that another has only just
  // unregistered.
  std::multimap<uint64_t, Registration> by_start;
};

Heaps<PinnedHeap>& heaps() { return immortal<Heaps<PinnedHeap>>(); }

PinnedHeap* heap_of(Context& context) {
  return heaps().of(context, [&] {
    return keeps_addresses(context.device()) ? std::make_unique<PinnedHeap>(context) : nullptr;
  });
}

}  // namespace

std::optional<uint64_t> allocate(Context& context, size_t size, unsigned flags) {
  PinnedHeap* heap = heap_of(context);
  if (heap == nullptr) return std::nullopt;
  return allocations::make(
      {.range = {0, size}, .context = &context, .heap = heap, .on_device = false, .host_flags = flags});
}

void* allocate_own(Context& context, size_t size) {
  PinnedHeap* heap = heap_of(context);
  if (heap == nullptr)
    throw driver::Failure(CUDA_ERROR_NOT_SUPPORTED, "this device can't use registered memory");
  return as_pointer(heap->allocate(size));
}

void free_own(Context& context, void* start, size_t size) {
  heap_of(context)->free({address_of(start), size});
}

void mark_registered(Context& context, Range range, unsigned flags) {
  if (!keeps_addresses(context.device())) {
    uncarried::hold(uncarried::Kind::driver_memory, range.start, "cuMemHostRegister");
  }
  auto& registrations = immortal<Registrations>();
  const std::lock_guard lock(registrations.mutex);
  registrations.by_start.emplace(range.start, Registration{&context, range.size, flags});
}

void mark_unregistered(uint64_t start) {
  uncarried::release(uncarried::Kind::driver_memory, start);
  auto& registrations = immortal<Registrations>();
  const std::lock_guard lock(registrations.mutex);
  const auto oldest = registrations.by_start.lower_bound(start);
  if (oldest != registrations.by_start.end() && oldest->first == start) registrations.by_start.erase(oldest);
}

bool is_registered(uint64_t address) {
  auto& registrations = immortal<Registrations>();
  const std::lock_guard lock(registrations.mutex);
  auto next = registrations.by_start.upper_bound(address);
  return next != registrations.by_start.begin() && (--next, address - next->first <= next->second.size);
}

std::vector<Range> registered() {
  auto& registrations = immortal<Registrations>();
  const std::lock_guard lock(registrations.mutex);
  std::vector<Range> found;
  if (registrations.by_start.empty()) return found;
  for (const HostMapping& readable : readable_mappings()) {
    for (const auto& [start, each] : registrations.by_start) {
      const uint64_t from = std::max(start, readable.range.start);
      const uint64_t to = std::min(start + each.size, readable.range.end());
      if (from < to && (each.flags & CU_MEMHOSTREGISTER_IOMEMORY) == 0) found.push_back({from, to - from});
    }
  }
  return found;
}

void forget(Context& context) {
  heaps().forget(context);
  auto& registrations = immortal<Registrations>();
  const std::lock_guard lock(registrations.mutex);
  std::erase_if(registrations.by_start, [&](const auto& each) { return each.second.context == &context; });
}

void restore() {
  heaps().for_each([](PinnedHeap& heap) { heap.restore(); });
  auto& registrations = immortal<Registrations>();
  const std::lock_guard lock(registrations.mutex);
  for (const auto& [start, each] : registrations.by_start) {
    const driver::ScopedContext scope(each.context->driver_handle());
    DRIVER(cuMemHostRegister_v2).or_throw(as_pointer(start), each.size, each.flags);
  }
}

}  // namespace unstick::objects::host_memory
