#include "objects/graphs/graph_memory.hpp"

#include "objects/core/captures.hpp"
#include "objects/memory/pool_memory.hpp"
#include "support/mutex.hpp"

namespace unstick::objects::graph_memory {
namespace {

struct OnDevice {
  std::unique_ptr<PoolMemory> memory;  ///< Null if the device has no memory that can be carried.
  uint64_t used = 0;
  uint64_t most_used = 0;
  uint64_t most_reserved = 0;
};

struct Live {
  Range range;
  std::shared_ptr<GraphAllocation> allocation;
};

/// Keeps a freed allocation's block from work that was queued before the free.
struct Draining {
  std::shared_ptr<GraphBlock> block;
  const Context* context;
  CUevent end;
};

/// A block may lose its last owner in a callback of the driver's, which may make no call. So the block waits
/// here.
struct Unowned {
  Mutex<LockKind::unowned_graph_memory> mutex;
  std::vector<GraphBlock> blocks;
};

struct GraphMemoryState {
  OnDevice& on(CUdevice device) {
    if (const auto found = devices.find(device); found != devices.end()) return found->second;
    const auto properties = DevicePages::properties_for(device, {});
    return devices[device] = {properties ? std::make_unique<PoolMemory>(*properties, ~size_t{0}) : nullptr};
  }

  /// `block` has just been given `more` bytes.
  void mark_grown(GraphBlock& block, size_t more, budget::Charge charge) {
    block.range.size += more;
    if (charge) block.charges.push_back(std::move(charge));
    allocations::add({.range = block.range, .graph_device = block.device});
    OnDevice& own = on(block.device);
    own.used += more;
    own.most_used = std::max(own.most_used, own.used);
    own.most_reserved = std::max<uint64_t>(own.most_reserved, own.memory->reserved());
  }

  void release(GraphBlock& block) {
    const Range range = std::exchange(block.range, {});
    if (range.size == 0) return;
    block.charges.clear();
    open.erase(open.lower_bound(range.start), open.lower_bound(range.end()));
    blocks.erase(range.start);
    allocations::remove(range.start);
    OnDevice& own = on(block.device);
    own.used -= range.size;
    own.memory->free(range, {});
    own.memory->trim(0);
  }

  Mutex<LockKind::graph_memory> mutex;  ///< Taken before the lock of `Unowned`.
  std::map<CUdevice, OnDevice> devices;
  std::map<uint64_t, std::weak_ptr<GraphBlock>> blocks;
  std::map<uint64_t, std::weak_ptr<GraphAllocation>> open;
  std::map<uint64_t, Live> live;
  std::vector<Draining> draining;
};

void disown(GraphBlock* block) {
  const std::unique_ptr<GraphBlock> owner(block);
  auto& unowned = immortal<Unowned>();
  const std::lock_guard lock(unowned.mutex);
  unowned.blocks.push_back(*block);
}

std::vector<GraphBlock> take_unowned() {
  auto& unowned = immortal<Unowned>();
  const std::lock_guard lock(unowned.mutex);
  return std::exchange(unowned.blocks, {});
}

CUevent record_end(Stream& stream) {
  const driver::RelaxedCapture relaxed;
  const driver::ScopedContext scope(stream.context().driver_handle());
  CUevent end = nullptr;
  DRIVER(cuEventCreate).or_throw(&end, CU_EVENT_DISABLE_TIMING);
  const CUresult result = DRIVER(cuEventRecord)(end, stream.driver_handle());
  if (result == CUDA_SUCCESS) return end;
  DRIVER(cuEventDestroy_v2)(end);
  throw driver::Failure(result, "the free can't be queued");
}

}  // namespace

bool serves(const CUmemPoolProps& properties) {
  int devices = 0;
  DRIVER(cuDeviceGetCount).or_throw(&devices);
  const CUmemLocation location = properties.location;
  if (properties.allocType != CU_MEM_ALLOCATION_TYPE_PINNED ||
      properties.handleTypes != CU_MEM_HANDLE_TYPE_NONE || properties.usage != 0 ||
      location.type != CU_MEM_LOCATION_TYPE_DEVICE || location.id < 0 || location.id >= devices) {
    return false;
  }
  auto& state = immortal<GraphMemoryState>();
  const std::lock_guard lock(state.mutex);
  return state.on(location.id).memory != nullptr;
}

std::shared_ptr<GraphBlock> new_block(CUdevice device, size_t size) {
  collect();
  const driver::RelaxedCapture relaxed;
  auto& state = immortal<GraphMemoryState>();
  const std::lock_guard lock(state.mutex);
  budget::Charge charge = budget::charge(device, size);
  const uint64_t start = state.on(device).memory->allocate(size, nullptr);
  std::shared_ptr<GraphBlock> block(new GraphBlock{{start, 0}, device, Thread::self().active_context()},
                                    disown);
  state.mark_grown(*block, size, std::move(charge));
  state.blocks[start] = block;
  return block;
}

bool grow(GraphBlock& block, size_t more) {
  const driver::RelaxedCapture relaxed;
  auto& state = immortal<GraphMemoryState>();
  const std::lock_guard lock(state.mutex);
  budget::Charge charge = budget::charge(block.device, more);
  if (!state.on(block.device).memory->allocate_at({block.range.end(), more})) return false;
  state.mark_grown(block, more, std::move(charge));
  return true;
}

void grant(CUdevice device, std::span<const CUmemAccessDesc> access) {
  auto& state = immortal<GraphMemoryState>();
  const std::lock_guard lock(state.mutex);
  for (const CUmemAccessDesc& each : access) {
    // Allocations share pages, so access is only ever widened.
    if (each.flags == CU_MEM_ACCESS_FLAGS_PROT_NONE) continue;
    const driver::RelaxedCapture relaxed;
    state.on(device).memory->set_access(each.location.id, CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
  }
}

void mark_open(const std::shared_ptr<GraphAllocation>& allocation) {
  auto& state = immortal<GraphMemoryState>();
  const std::lock_guard lock(state.mutex);
  state.open[allocation->range.start] = allocation;
}

void mark_closed(const GraphAllocation& allocation) {
  auto& state = immortal<GraphMemoryState>();
  const std::lock_guard lock(state.mutex);
  state.open.erase(allocation.range.start);
}

std::shared_ptr<GraphAllocation> open_at(uint64_t start) {
  auto& state = immortal<GraphMemoryState>();
  const std::lock_guard lock(state.mutex);
  const auto found = state.open.find(start);
  return found != state.open.end() ? found->second.lock() : nullptr;
}

bool may_launch(const Effects& effects, bool frees_first) {
  auto& state = immortal<GraphMemoryState>();
  const std::lock_guard lock(state.mutex);
  const auto is_live = [&](const auto& each) { return state.live.contains(each->range.start); };
  return std::all_of(effects.freed.begin(), effects.freed.end(), is_live) &&
         (frees_first || std::none_of(effects.left_allocated.begin(), effects.left_allocated.end(), is_live));
}

void mark_launched(const Effects& effects) {
  auto& state = immortal<GraphMemoryState>();
  const std::lock_guard lock(state.mutex);
  for (const auto& each : effects.freed) state.live.erase(each->range.start);
  for (const auto& each : effects.left_allocated)
    state.live.try_emplace(each->range.start, Live{each->range, each});
}

void free(uint64_t start, Stream* stream) {
  collect();
  auto& state = immortal<GraphMemoryState>();
  const std::lock_guard lock(state.mutex);
  const auto found = state.live.find(start);
  if (found == state.live.end()) throw driver::Failure(CUDA_ERROR_INVALID_VALUE, "it is not allocated");
  if (stream != nullptr)
    state.draining.push_back({found->second.allocation->block, &stream->context(), record_end(*stream)});
  state.live.erase(found);
}

std::optional<allocations::Allocation> as_shown(allocations::Allocation block, uint64_t address) {
  auto& state = immortal<GraphMemoryState>();
  const std::lock_guard lock(state.mutex);
  const Live* found = entry_at(state.live, address);
  // A library that is being captured may check that its workspace is device memory.
  if (found == nullptr) return captures::any_open() ? std::optional(block) : std::nullopt;
  block.range = found->range;
  return block;
}

Range bounds_at(Range block, uint64_t address) {
  auto& state = immortal<GraphMemoryState>();
  const std::lock_guard lock(state.mutex);
  if (const Live* found = entry_at(state.live, address)) return found->range;
  const auto next = state.open.upper_bound(address);
  const auto open = next != state.open.begin() ? std::prev(next)->second.lock() : nullptr;
  return open && open->range.contains(address) ? open->range : block;
}

void forget(const Context& context) {
  auto& state = immortal<GraphMemoryState>();
  const std::lock_guard lock(state.mutex);
  for (const auto& [start, weak] : std::map(state.blocks)) {
    const std::shared_ptr<GraphBlock> block = weak.lock();
    if (block && block->context == &context &&
        state.live.lower_bound(start) == state.live.lower_bound(block->range.end()))
      state.release(*block);
  }
}

bool collect() {
  auto& state = immortal<GraphMemoryState>();
  const std::lock_guard lock(state.mutex);
  if (state.devices.empty()) return false;
  const driver::RelaxedCapture relaxed;
  std::erase_if(state.draining, [](const Draining& each) {
    if (DRIVER(cuEventQuery)(each.end) != CUDA_SUCCESS) return false;
    DRIVER(cuEventDestroy_v2)(each.end);
    return true;
  });
  std::vector<GraphBlock> blocks = take_unowned();
  for (GraphBlock& each : blocks) state.release(each);
  return !blocks.empty();
}

void forget_work(const Context* context) {
  auto& state = immortal<GraphMemoryState>();
  const std::lock_guard lock(state.mutex);
  std::erase_if(state.draining,
                [&](const Draining& each) { return context == nullptr || each.context == context; });
}

uint64_t usage(CUdevice device, CUgraphMem_attribute attribute) {
  collect();
  auto& state = immortal<GraphMemoryState>();
  const std::lock_guard lock(state.mutex);
  const OnDevice& own = state.on(device);
  if (attribute == CU_GRAPH_MEM_ATTR_USED_MEM_CURRENT) return own.used;
  if (attribute == CU_GRAPH_MEM_ATTR_USED_MEM_HIGH) return own.most_used;
  if (attribute == CU_GRAPH_MEM_ATTR_RESERVED_MEM_HIGH) return own.most_reserved;
  return attribute == CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT && own.memory ? own.memory->reserved() : 0;
}

void reset_peak(CUdevice device, CUgraphMem_attribute attribute) {
  collect();
  auto& state = immortal<GraphMemoryState>();
  const std::lock_guard lock(state.mutex);
  OnDevice& own = state.on(device);
  if (attribute == CU_GRAPH_MEM_ATTR_USED_MEM_HIGH) own.most_used = own.used;
  if (attribute == CU_GRAPH_MEM_ATTR_RESERVED_MEM_HIGH && own.memory)
    own.most_reserved = own.memory->reserved();
}

}  // namespace unstick::objects::graph_memory
