#include "state/graph_memory.hpp"

#include "state/captures.hpp"
#include "state/device_heap.hpp"

namespace unstick::state::graph_memory {
namespace {

struct OnDevice {
  std::unique_ptr<DeviceHeap> heap;  ///< Null if the device has no memory that can be carried.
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

/// A block may lose its last owner in a callback of the driver's, which may make no call. So it waits here.
struct Unowned {
  std::mutex mutex;
  std::vector<GraphBlock> blocks;
};

struct Books {
  OnDevice& on(CUdevice device) {
    auto found = devices.find(device);
    if (found == devices.end())
      found = devices.emplace(device, OnDevice{DeviceHeap::make(device, {.page = 0})}).first;
    return found->second;
  }

  std::mutex mutex;  ///< Taken before the lock of `Unowned`.
  std::map<CUdevice, OnDevice> devices;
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
  const driver::ScopedContext scope(stream.context().real());
  CUevent end = nullptr;
  DRIVER(cuEventCreate).or_throw(&end, CU_EVENT_DISABLE_TIMING);
  const CUresult result = DRIVER(cuEventRecord)(end, stream.real());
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
  auto& books = immortal<Books>();
  const std::lock_guard lock(books.mutex);
  return books.on(location.id).heap != nullptr;
}

std::shared_ptr<GraphBlock> new_block(CUdevice device, size_t size) {
  collect();
  const driver::RelaxedCapture relaxed;
  auto& books = immortal<Books>();
  const std::lock_guard lock(books.mutex);
  OnDevice& own = books.on(device);
  budget::Charge charge = budget::charge(device, size);
  const Range range{own.heap->allocate(size), size};
  allocations::add(
      {.range = range, .heap = own.heap.get(), .charge = std::move(charge), .graph_device = device});
  own.used += size;
  own.most_used = std::max(own.most_used, own.used);
  own.most_reserved = std::max<uint64_t>(own.most_reserved, own.heap->reserved());
  return {new GraphBlock{range, device}, disown};
}

void grant(CUdevice device, std::span<const CUmemAccessDesc> access) {
  auto& books = immortal<Books>();
  const std::lock_guard lock(books.mutex);
  for (const CUmemAccessDesc& each : access) {
    // Allocations share pages, so access is only ever widened.
    if (each.flags == CU_MEM_ACCESS_FLAGS_PROT_NONE) continue;
    const driver::RelaxedCapture relaxed;
    books.on(device).heap->set_access(each.location.id, CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
  }
}

void note_open(const std::shared_ptr<GraphAllocation>& allocation) {
  auto& books = immortal<Books>();
  const std::lock_guard lock(books.mutex);
  books.open[allocation->range.start] = allocation;
}

void note_closed(const GraphAllocation& allocation) {
  auto& books = immortal<Books>();
  const std::lock_guard lock(books.mutex);
  books.open.erase(allocation.range.start);
}

std::shared_ptr<GraphAllocation> open_at(uint64_t start) {
  auto& books = immortal<Books>();
  const std::lock_guard lock(books.mutex);
  const auto found = books.open.find(start);
  return found != books.open.end() ? found->second.lock() : nullptr;
}

bool may_launch(const Effects& effects, bool frees_first) {
  auto& books = immortal<Books>();
  const std::lock_guard lock(books.mutex);
  const auto is_live = [&](const auto& each) { return books.live.contains(each->range.start); };
  return std::all_of(effects.freed.begin(), effects.freed.end(), is_live) &&
         (frees_first || std::none_of(effects.left_allocated.begin(), effects.left_allocated.end(), is_live));
}

void note_launched(const Effects& effects) {
  auto& books = immortal<Books>();
  const std::lock_guard lock(books.mutex);
  for (const auto& each : effects.freed) books.live.erase(each->range.start);
  for (const auto& each : effects.left_allocated)
    books.live.try_emplace(each->range.start, Live{each->range, each});
}

void free(uint64_t start, Stream* stream) {
  collect();
  auto& books = immortal<Books>();
  const std::lock_guard lock(books.mutex);
  const auto found = books.live.find(start);
  if (found == books.live.end()) throw driver::Failure(CUDA_ERROR_INVALID_VALUE, "it is not allocated");
  if (stream != nullptr)
    books.draining.push_back({found->second.allocation->block, &stream->context(), record_end(*stream)});
  books.live.erase(found);
}

std::optional<allocations::Allocation> as_shown(allocations::Allocation block, uint64_t address) {
  auto& books = immortal<Books>();
  const std::lock_guard lock(books.mutex);
  const Live* found = entry_at(books.live, address);
  // A library that is being captured may check that its workspace is device memory.
  if (found == nullptr) return captures::any_open() ? std::optional(block) : std::nullopt;
  block.range = found->range;
  return block;
}

bool collect() {
  auto& books = immortal<Books>();
  const std::lock_guard lock(books.mutex);
  if (books.devices.empty()) return false;
  const driver::RelaxedCapture relaxed;
  std::erase_if(books.draining, [](const Draining& each) {
    if (DRIVER(cuEventQuery)(each.end) != CUDA_SUCCESS) return false;
    DRIVER(cuEventDestroy_v2)(each.end);
    return true;
  });
  const std::vector<GraphBlock> blocks = take_unowned();
  for (const GraphBlock& each : blocks) {
    books.open.erase(books.open.lower_bound(each.range.start), books.open.lower_bound(each.range.end()));
    books.on(each.device).used -= each.range.size;
    allocations::free_now(each.range.start);
  }
  return !blocks.empty();
}

void forget_work(const Context* context) {
  auto& books = immortal<Books>();
  const std::lock_guard lock(books.mutex);
  std::erase_if(books.draining,
                [&](const Draining& each) { return context == nullptr || each.context == context; });
}

uint64_t usage(CUdevice device, CUgraphMem_attribute attribute) {
  collect();
  auto& books = immortal<Books>();
  const std::lock_guard lock(books.mutex);
  const OnDevice& own = books.on(device);
  if (attribute == CU_GRAPH_MEM_ATTR_USED_MEM_CURRENT) return own.used;
  if (attribute == CU_GRAPH_MEM_ATTR_USED_MEM_HIGH) return own.most_used;
  if (attribute == CU_GRAPH_MEM_ATTR_RESERVED_MEM_HIGH) return own.most_reserved;
  return attribute == CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT && own.heap ? own.heap->reserved() : 0;
}

void reset_peak(CUdevice device, CUgraphMem_attribute attribute) {
  collect();
  auto& books = immortal<Books>();
  const std::lock_guard lock(books.mutex);
  OnDevice& own = books.on(device);
  if (attribute == CU_GRAPH_MEM_ATTR_USED_MEM_HIGH) own.most_used = own.used;
  if (attribute == CU_GRAPH_MEM_ATTR_RESERVED_MEM_HIGH && own.heap) own.most_reserved = own.heap->reserved();
}

}  // namespace unstick::state::graph_memory
