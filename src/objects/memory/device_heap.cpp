#include "objects/memory/device_heap.hpp"

namespace unstick::objects {

std::unique_ptr<DeviceHeap> DeviceHeap::make(CUdevice device, Sizes sizes, Ground ground) {
  const auto properties = DevicePages::properties_for(device, {.rdma = true, .decompression = true});
  if (!properties) return nullptr;
  sizes.page = DevicePages::page_size(*properties);
  sizes.shared_slab = std::max(sizes.shared_slab, sizes.page);
  return std::make_unique<DeviceHeap>(*properties, sizes, ground);
}

DeviceHeap::DeviceHeap(const CUmemAllocationProp& properties, Sizes sizes, Ground ground)
    : Heap(sizes), ground_(ground), pages_(properties) {}

DeviceHeap::~DeviceHeap() {
  while (!memory_.empty()) DeviceHeap::release(memory_.begin()->first);
}

void DeviceHeap::set_access(CUdevice peer, CUmemAccess_flags flags) {
  const std::lock_guard lock(mutex_);
  pages_.set_access(peer, flags);
}

uint64_t DeviceHeap::acquire(size_t size) {
  const std::shared_ptr<Physical> physical = pages_.create(size);
  const uint64_t start = ground_.arena->take(size + 2 * ground_.margin).start + ground_.margin;
  memory_.emplace(start, physical);
  try {
    pages_.map(start, physical);
  } catch (...) {
    release(start);
    throw;
  }
  return start;
}

void DeviceHeap::release(uint64_t start) {
  pages_.unmap(start);
  ground_.arena->give({start - ground_.margin, memory_.extract(start).mapped()->size + 2 * ground_.margin});
}

void DeviceHeap::hide(uint64_t start) { pages_.unmap(start); }
void DeviceHeap::show(uint64_t start) { pages_.map(start, memory_.at(start)); }
bool DeviceHeap::is_crowded() { return Physical::are_crowded(); }

}  // namespace unstick::objects
