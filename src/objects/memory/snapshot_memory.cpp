#include "objects/memory/snapshot_memory.hpp"

#include <chrono>

#include "driver/call.hpp"
#include "objects/memory/device_heap.hpp"
#include "support/immortal.hpp"
#include "support/mutex.hpp"

namespace unstick::objects::snapshot_memory {
namespace {

using Clock = std::chrono::steady_clock;

// Mapping a block takes longer than filling it.
constexpr std::chrono::seconds kept_for{5};
constexpr size_t margin = size_t{256} << 20;

struct SnapshotMemory {
  Mutex<LockKind::snapshot_memory> mutex;
  std::map<CUdevice, std::unique_ptr<DeviceHeap>> heaps;
  std::optional<Clock::time_point> due;
};

Heap& heap_on(CUdevice device) {
  auto& snapshot_memory = immortal<SnapshotMemory>();
  const std::lock_guard lock(snapshot_memory.mutex);
  std::unique_ptr<DeviceHeap>& heap = snapshot_memory.heaps[device];
  if (heap) return *heap;
  size_t total = 0;
  DRIVER(cuDeviceTotalMem_v2).or_throw(&total, device);
  heap = DeviceHeap::make(device, {.page = 0, .kept_idle = total / 4}, {&Arena::remote(), margin});
  if (!heap)
    throw driver::Failure(CUDA_ERROR_NOT_SUPPORTED, "this GPU has no memory that can outlive a fault");
  return *heap;
}

}  // namespace

Block::Block(CUdevice device, size_t size)
    : charge_(budget::charge(device, size)), heap_(heap_on(device)), range_{heap_.allocate(size), size} {}

Block::~Block() {
  heap_.free(range_);
  auto& snapshot_memory = immortal<SnapshotMemory>();
  const std::lock_guard lock(snapshot_memory.mutex);
  if (!snapshot_memory.due) snapshot_memory.due = Clock::now() + kept_for;
}

bool trim() {
  auto& snapshot_memory = immortal<SnapshotMemory>();
  const std::lock_guard lock(snapshot_memory.mutex);
  snapshot_memory.due.reset();
  bool has_released = false;
  for (const auto& [device, heap] : snapshot_memory.heaps) has_released |= heap && heap->trim();
  return has_released;
}

bool trim_if_due() {
  auto& snapshot_memory = immortal<SnapshotMemory>();
  {
    const std::lock_guard lock(snapshot_memory.mutex);
    if (snapshot_memory.due && Clock::now() < *snapshot_memory.due) return false;
  }
  trim();
  return true;
}

}  // namespace unstick::objects::snapshot_memory
