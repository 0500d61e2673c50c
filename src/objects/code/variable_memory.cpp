#include "objects/code/variable_memory.hpp"

#include <map>

#include "objects/memory/allocations.hpp"
#include "objects/memory/device_memory.hpp"
#include "support/bytes.hpp"
#include "support/mutex.hpp"

namespace unstick::objects {

struct VariableMemory::Dropped {
  Mutex<LockKind::dropped_variables> mutex;
  std::vector<Owned> all;
};

VariableMemory::VariableMemory(Context& context, const ptx::CubinState& state)
    : app_handle_{&context, context.lifetime(), {}, {}} {
  collect();
  Heap* heap = device_memory::heap_for_variables(context);
  if (heap == nullptr)
    throw driver::Failure(CUDA_ERROR_NOT_SUPPORTED, "this GPU has no memory that can outlive a fault");
  // The room to spare also keeps a pointer to just past the last variable inside the block.
  app_handle_.block.size = state.block.size + state.block.alignment;
  app_handle_.block.start = heap->allocate(app_handle_.block.size);
  start_ = round_up(app_handle_.block.start, state.block.alignment);

  // Copies are checked against the bounds of one variable, as the driver checks them.
  std::map<size_t, size_t> sizes;
  for (const ptx::Variable& each : state.globals)
    sizes[each.offset] = std::max(sizes[each.offset], each.size);
  for (const auto& [offset, size] : sizes) {
    if (size == 0) continue;
    allocations::add({.range = {start_ + offset, size}, .context = &context, .is_variable = true});
    app_handle_.listed.push_back(start_ + offset);
  }
}

VariableMemory::~VariableMemory() {
  auto& dropped = immortal<Dropped>();
  const std::lock_guard lock(dropped.mutex);
  dropped.all.push_back(std::move(app_handle_));
}

bool VariableMemory::is_any_dropped() {
  auto& dropped = immortal<Dropped>();
  const std::lock_guard lock(dropped.mutex);
  return !dropped.all.empty();
}

void VariableMemory::collect() {
  auto& dropped = immortal<Dropped>();
  std::unique_lock lock(dropped.mutex);
  const std::vector<Owned> all = std::exchange(dropped.all, {});
  lock.unlock();
  for (const Owned& each : all) {
    if (each.context->lifetime() != each.lifetime) continue;
    for (const uint64_t variable : each.listed) allocations::remove(variable);
    device_memory::heap_for_variables(*each.context)->free(each.block);
  }
}

}  // namespace unstick::objects
