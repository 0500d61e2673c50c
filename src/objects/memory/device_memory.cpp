#include "objects/memory/device_memory.hpp"

#include "objects/memory/allocations.hpp"
#include "objects/memory/device_heap.hpp"
#include "objects/memory/heaps.hpp"

namespace unstick::objects::device_memory {
namespace {

Heaps<DeviceHeap>& heaps() { return immortal<Heaps<DeviceHeap>>(); }

struct VariableHeaps : Heaps<DeviceHeap> {};

DeviceHeap* heap_of(Context& context) {
  // Making a slab takes longer than the driver's own allocation does, so some are kept for a moment.
  // They are hidden meanwhile, since a use after free must fault.
  constexpr size_t kept_idle = size_t{512} << 20;
  return heaps().of(context, [&] {
    return DeviceHeap::make(context.device(), {.page = 0, .kept_idle = kept_idle, .hides_idle = true},
                            {&Arena::own(), 0, &context});
  });
}

}  // namespace

std::optional<uint64_t> allocate(Context& context, size_t size, const CallStack* callers) {
  DeviceHeap* heap = heap_of(context);
  if (heap == nullptr) return std::nullopt;
  return allocations::make({.range = {0, size}, .context = &context, .heap = heap, .callers = callers});
}

DeviceHeap* heap_for_variables(Context& context) {
  return immortal<VariableHeaps>().of(context, [&] {
    return DeviceHeap::make(context.device(), {.page = 0}, {&Arena::own(), 0, &context});
  });
}

void update_access(Context& owner) {
  DeviceHeap* heap = heap_of(owner);
  int devices = 0;
  DRIVER(cuDeviceGetCount).or_throw(&devices);
  const std::vector<Context*> contexts = Context::all_active();
  for (CUdevice device = 0; heap != nullptr && device < devices; ++device) {
    const bool is_peer = std::any_of(contexts.begin(), contexts.end(), [&](const Context* other) {
      return other->device() == device && other->has_peer(owner);
    });
    for (DeviceHeap* each : {heap, heap_for_variables(owner)})
      each->set_access(device, is_peer ? CU_MEM_ACCESS_FLAGS_PROT_READWRITE : CU_MEM_ACCESS_FLAGS_PROT_NONE);
  }
}

void forget(Context& context) {
  heaps().forget(context);
  immortal<VariableHeaps>().forget(context);
  guards::forget(context);
}

bool trim() {
  bool has_released = false;
  heaps().for_each([&](DeviceHeap& heap) { has_released |= heap.trim(); });
  return has_released;
}

}  // namespace unstick::objects::device_memory
