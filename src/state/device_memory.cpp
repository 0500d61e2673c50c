#include "state/device_memory.hpp"

#include <fcntl.h>
#include <sys/resource.h>

#include "state/allocations.hpp"
#include "state/arena.hpp"
#include "state/heaps.hpp"

namespace unstick::state::device_memory {
namespace {

constexpr CUmemAllocationHandleType by_descriptor = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;

bool has(CUdevice device, CUdevice_attribute attribute) {
  int value = 0;
  return DRIVER(cuDeviceGetAttribute)(&value, attribute, device) == CUDA_SUCCESS && value != 0;
}

CUmemAllocationProp properties_for(CUdevice device) {
  CUmemAllocationProp properties{};
  properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.requestedHandleTypes = by_descriptor;
  properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, device};
  properties.allocFlags.gpuDirectRDMACapable =
      has(device, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED) ? 1 : 0;
  return properties;
}

size_t page_size_of(const CUmemAllocationProp& properties) {
  size_t size = 0;
  DRIVER(cuMemGetAllocationGranularity).or_throw(&size, &properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM);
  return size;
}

/// Raises the soft limit only if this many more descriptors would crowd it.
void make_room_for_descriptors(size_t count) {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0 || count < limit.rlim_cur / 4) return;
  limit.rlim_cur = std::min<rlim_t>(limit.rlim_max, limit.rlim_cur + count);
  setrlimit(RLIMIT_NOFILE, &limit);
}

/// One physical allocation and its mapping.
struct Slab {
  Range range;
  CUmemGenericAllocationHandle handle = 0;
  bool has_handle = false;
  bool is_mapped = false;
  Descriptor descriptor;  // Kept once made: an imported handle can't be exported again.

  void let_go() {
    if (std::exchange(is_mapped, false)) DRIVER(cuMemUnmap)(range.start, range.size);
    if (std::exchange(has_handle, false)) DRIVER(cuMemRelease)(handle);
  }
};

class DeviceHeap final : public Heap {
 public:
  explicit DeviceHeap(Context& context) : DeviceHeap(context, properties_for(context.device())) {}

  ~DeviceHeap() override {
    while (!slabs_.empty()) discard(slabs_.begin()->first);
  }

  void update_access() {
    const std::lock_guard lock(mutex_);
    for (auto& [device, allowed] : peers_) allowed = false;
    for (const Context* other : Context::all_active()) {
      if (other->device() != context_.device() && other->peers().contains(&context_))
        peers_[other->device()] = true;
    }
    for (const auto& [start, slab] : slabs_) {
      if (slab.is_mapped) grant(slab);
    }
    std::erase_if(peers_, [](const auto& each) { return !each.second; });
  }

  void secure() {
    const std::lock_guard lock(mutex_);
    const auto lacks_one = [](const auto& each) { return !each.second.descriptor; };
    make_room_for_descriptors(std::count_if(slabs_.begin(), slabs_.end(), lacks_one));
    for (auto& [start, slab] : slabs_) {
      if (slab.descriptor) continue;
      int number = -1;
      DRIVER(cuMemExportToShareableHandle).or_throw(&number, slab.handle, by_descriptor, 0);
      slab.descriptor = Descriptor(number);
      fcntl(number, F_SETFD, FD_CLOEXEC);
    }
  }

  void evict() {
    const std::lock_guard lock(mutex_);
    for (auto& [start, slab] : slabs_) slab.let_go();
  }

  void restore() {
    const std::lock_guard lock(mutex_);
    const driver::ScopedContext scope(context_.real());
    for (auto& [start, slab] : slabs_) {
      DRIVER(cuMemImportFromShareableHandle)
          .or_throw(&slab.handle, as_pointer(slab.descriptor.get()), by_descriptor);
      map(slab);
    }
  }

 private:
  DeviceHeap(Context& context, const CUmemAllocationProp& properties)
      : Heap(page_size_of(properties)), context_(context), properties_(properties) {}

  uint64_t acquire(size_t size) override {
    const Range range = arena::take(size);
    Slab& slab = slabs_[range.start];
    slab.range = range;
    try {
      DRIVER(cuMemCreate).or_throw(&slab.handle, size, &properties_, 0);
      map(slab);
    } catch (...) {
      discard(range.start);
      throw;
    }
    return range.start;
  }

  void release(uint64_t start) override { discard(start); }

  void discard(uint64_t start) {
    auto node = slabs_.extract(start);
    node.mapped().let_go();
    arena::give(node.mapped().range);
  }

  void map(Slab& slab) {
    slab.has_handle = true;
    DRIVER(cuMemMap).or_throw(slab.range.start, slab.range.size, 0, slab.handle, 0);
    slab.is_mapped = true;
    grant(slab);
  }

  void grant(const Slab& slab) const {
    std::vector<CUmemAccessDesc> access{{properties_.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE}};
    for (const auto& [device, allowed] : peers_) {
      access.push_back({{CU_MEM_LOCATION_TYPE_DEVICE, device},
                        allowed ? CU_MEM_ACCESS_FLAGS_PROT_READWRITE : CU_MEM_ACCESS_FLAGS_PROT_NONE});
    }
    DRIVER(cuMemSetAccess).or_throw(slab.range.start, slab.range.size, access.data(), access.size());
  }

  Context& context_;
  const CUmemAllocationProp properties_;
  std::map<uint64_t, Slab> slabs_;
  std::map<CUdevice, bool> peers_;
};

Heaps<DeviceHeap>& heaps() { return immortal<Heaps<DeviceHeap>>(); }

DeviceHeap* heap_of(Context& context) {
  return heaps().of(context, [&]() -> std::unique_ptr<DeviceHeap> {
    if (!has(context.device(), CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED) ||
        !has(context.device(), CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED)) {
      return nullptr;
    }
    return std::make_unique<DeviceHeap>(context);
  });
}

}  // namespace

std::optional<uint64_t> allocate(Context& context, size_t size) {
  DeviceHeap* heap = heap_of(context);
  if (heap == nullptr) return std::nullopt;
  return allocations::make({.range = {0, size}, .context = &context, .heap = heap});
}

void update_access(Context& owner) {
  if (DeviceHeap* heap = heap_of(owner)) heap->update_access();
}

void forget(Context& context) { heaps().forget(context); }

void secure() {
  for (DeviceHeap* heap : heaps().all()) heap->secure();
}

void evict() {
  for (DeviceHeap* heap : heaps().all()) heap->evict();
  arena::vacate();
}

void restore() {
  arena::occupy();
  for (DeviceHeap* heap : heaps().all()) heap->restore();
}

}  // namespace unstick::state::device_memory
