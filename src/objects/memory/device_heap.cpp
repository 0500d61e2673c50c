#include "objects/memory/device_heap.hpp"

#include <sys/resource.h>

#include "support/margins.hpp"

namespace unstick::objects {
namespace {

bool has_limit_on_addresses() {
  rlimit limit{};
  return getrlimit(RLIMIT_AS, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY;
}

}  // namespace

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

Range DeviceHeap::take_plot(size_t size) const {
  if (ground_.guarded_in == nullptr) return ground_.arena->take(size + 2 * ground_.margin);
  // Wide margins for more slabs than this would take tens of TiB.
  constexpr size_t most_with_wide_margins = 2048;
  const size_t guarded = size + 2 * Arena::step;
  try {
    if (memory_.size() < most_with_wide_margins && !has_limit_on_addresses())
      return ground_.arena->take(guarded + 2 * margin_for(size));
  } catch (const driver::Failure& failure) {
    if (failure.code() != CUDA_ERROR_OUT_OF_MEMORY) throw;
  }
  return ground_.arena->take(guarded + 2 * Arena::step);
}

uint64_t DeviceHeap::acquire(size_t size) {
  std::shared_ptr<Physical> guard;
  if (ground_.guarded_in != nullptr) {
    const guards::Pages& both = guards::of(*ground_.guarded_in);
    guard = size == both.of_small_slabs->size ? both.of_small_slabs : both.of_large_slabs;
  }
  const std::shared_ptr<Physical> physical = pages_.create(size);
  const Range plot = take_plot(size);
  const uint64_t start = plot.start + (plot.size - size) / 2 / Arena::step * Arena::step;
  memory_.emplace(start, Memory{physical, plot, guard ? guard->size : 0});
  try {
    pages_.map(start, physical);
    if (guard) pages_.map(start - guard->size, guard);
    if (guard) pages_.map(start + size, guard);
  } catch (...) {
    release(start);
    throw;
  }
  return start;
}

void DeviceHeap::release(uint64_t start) {
  const Memory gone = memory_.extract(start).mapped();
  pages_.unmap(start);
  if (gone.guard_size != 0) {
    pages_.unmap(start - gone.guard_size);
    pages_.unmap(start + gone.physical->size);
  }
  ground_.arena->give(gone.plot);
}

void DeviceHeap::hide(uint64_t start) { pages_.unmap(start); }
void DeviceHeap::show(uint64_t start) { pages_.map(start, memory_.at(start).physical); }
bool DeviceHeap::is_crowded() { return Physical::are_crowded(); }

}  // namespace unstick::objects
