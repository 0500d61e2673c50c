#include "objects/memory/inventory.hpp"

#include <unistd.h>

#include "objects/memory/allocations.hpp"
#include "objects/memory/mappings.hpp"
#include "objects/memory/pool.hpp"

namespace unstick::objects {
namespace {

using report::Shortage;

std::vector<report::Buffer> live_buffers(bool is_pinned, CUdevice device) {
  std::vector<report::Buffer> buffers;
  for (const allocations::Allocation& each : allocations::all()) {
    if (!each.is_borrowed() && (is_pinned ? !each.on_device : each.on_device && each.device() == device))
      buffers.push_back({each.range.start, each.range.size});
  }
  // What the program has made with cuMemCreate, mapped or not.
  std::map<std::shared_ptr<Physical>, uint64_t> own;
  for (const mappings::Mapping& each : mappings::all()) {
    if (each.physical && !allocations::locate(each.range.start).is_claimed)
      own.emplace(each.physical, each.range.start);
  }
  for (const auto& each : registry<Physical>().all()) own.emplace(each, 0);
  for (const auto& [physical, address] : own) {
    const CUmemLocation place = physical->properties.location;
    const bool on_device = place.type == CU_MEM_LOCATION_TYPE_DEVICE;
    if (!physical->is_imported() && (is_pinned ? !on_device : on_device && place.id == device))
      buffers.push_back({address, physical->size});
  }
  return buffers;
}

std::optional<uint64_t> free_memory(bool is_pinned, CUdevice device) {
  if (is_pinned) return sysconf(_SC_AVPHYS_PAGES) * sysconf(_SC_PAGESIZE);
  for (Context* context : Context::all_active()) {
    if (context->device() != device) continue;
    const driver::ScopedContext scope(context->driver_handle());
    const driver::RelaxedCapture relaxed;
    size_t free = 0;
    size_t total = 0;
    if (DRIVER(cuMemGetInfo_v2)(&free, &total) == CUDA_SUCCESS) return budget::cap_free(device, free);
  }
  return std::nullopt;
}

}  // namespace

void take_inventory(CUdevice device, Shortage& shortage) {
  constexpr size_t most_listed = 5;
  shortage.free = free_memory(shortage.is_pinned, device);

  std::vector<report::Buffer> buffers = live_buffers(shortage.is_pinned, device);
  shortage.live_buffers = buffers.size();
  for (const report::Buffer& each : buffers) shortage.live_bytes += each.bytes;
  shortage.largest.resize(std::min(buffers.size(), most_listed));
  std::partial_sort_copy(buffers.begin(), buffers.end(), shortage.largest.begin(), shortage.largest.end(),
                         [](const auto& one, const auto& other) { return one.bytes > other.bytes; });
}

}  // namespace unstick::objects
