#include "intercept/calls/memory.hpp"

#include "diagnose/audience.hpp"
#include "diagnose/callers.hpp"
#include "intercept/calls/memory_nodes.hpp"
#include "intercept/work.hpp"
#include "objects/code/variable_memory.hpp"
#include "objects/core/draining.hpp"
#include "objects/memory/allocations.hpp"
#include "objects/memory/device_memory.hpp"
#include "objects/memory/host_memory.hpp"
#include "objects/memory/sharing.hpp"
#include "objects/memory/snapshot_memory.hpp"
#include "recovery/lost_tensors.hpp"
#include "recovery/runtime.hpp"
#include "support/bytes.hpp"

namespace unstick::intercept {
namespace {

namespace allocations = objects::allocations;
namespace uncarried = objects::uncarried;
using objects::Context;

/// As in the driver, a free waits for the work of every context that can reach the memory. This wait reports
/// no lost work to the program.
CUresult reclaim(Context& owner) {
  const CUresult result = allocations::reclaim(owner, [&](bool any_pinned) {
    for (Context* each : Context::all_active()) {
      const bool may_use_it = any_pinned || each == &owner || each->has_peer(owner);
      if (const CUresult waited = may_use_it ? objects::finish_work(*each) : CUDA_SUCCESS;
          waited != CUDA_SUCCESS)
        return waited;
    }
    return CUDA_SUCCESS;
  });
  recovery::runtime().worker.mark_freed();
  return result;
}

/// Allocates from one of unstick's heaps if possible, and otherwise from the driver.
CUresult allocate(Site& site, Request request, CUdeviceptr& start,
                  FunctionRef<std::optional<uint64_t>(Context&)> from_heap,
                  FunctionRef<CUresult()> in_driver) {
  site.request = request;
  set_up_work::is_under_way = diagnose::is_library_setting_up();
  objects::budget::Charge charge;
  if (Context* context = objects::Thread::self().active_context()) {
    // A small allocation may need no driver call, and must not hide a sticky error.
    if (const CUresult health = driver::probe(); health != CUDA_SUCCESS) return health;
    const auto try_heap = [&] {
      const std::optional<uint64_t> made = from_heap(*context);
      if (made) start = *made;
      return made ? CUDA_SUCCESS : CUDA_ERROR_NOT_SUPPORTED;
    };
    const CUresult result = caught(try_heap);
    if (result != CUDA_ERROR_NOT_SUPPORTED) return result;
    if (!request.is_pinned) charge = objects::budget::charge(context->device(), request.bytes);
  }
  const CUresult result = in_driver();
  if (result == CUDA_SUCCESS) uncarried::hold(Kind::driver_memory, start, site.symbol.name(), charge);
  return result;
}

CUresult free_allocation(const allocations::Allocation& allocation, bool waits) {
  objects::sharing::withdraw(allocation.range.start);
  allocations::withdraw(allocation.range.start);
  const CUresult result = waits ? caught([&] { return reclaim(*allocation.context); }) : CUDA_SUCCESS;
  // The free is to be made again after a recovery.
  return result != CUDA_SUCCESS && allocations::give_back(allocation) ? result : CUDA_SUCCESS;
}

/// Nothing if `start` is none of unstick's business. With a `stream`, the free doesn't wait.
std::optional<CUresult> try_freeing(uint64_t start, bool on_device, objects::Stream* stream = nullptr) {
  const allocations::Place place = allocations::locate(start);
  if (!place.is_claimed) return std::nullopt;
  const auto& allocation = place.allocation;
  // The driver doesn't wait in a plain free of stream-ordered memory, nor does it use the block again at
  // once.
  const auto behind = [&] {
    return stream != nullptr || objects::captures::any_open()
               ? stream
               : objects::find_stream({CU_STREAM_LEGACY}, false);
  };
  if (allocation && allocation->graph_device && on_device) return free_graph_memory(start, behind());
  if (!allocation || allocation->range.start != start || allocation->on_device != on_device ||
      allocation->is_borrowed() || (stream != nullptr && is_capturing(*stream))) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  if (lost_work::blocks::are_followed()) lost_work::blocks::record_free(start);
  if (!allocation->pool) return free_allocation(*allocation, stream == nullptr);
  if (stream == nullptr) allocation->pool->wait_until_allocated(start);
  allocation->pool->free(allocation->range, behind());
  return CUDA_SUCCESS;
}

CUresult free_uncarried(uint64_t start, FunctionRef<CUresult()> in_driver) {
  // Asked first: once the memory is free, its address may go to another thread's memory, of another kind.
  std::vector kinds{Kind::managed_memory, Kind::stream_ordered, Kind::graph_memory, Kind::driver_memory};
  std::erase_if(kinds, [&](Kind kind) { return !uncarried::is_held(kind, start); });
  const CUresult result = in_driver();
  if (result != CUDA_SUCCESS) return result;
  for (const Kind kind : kinds) uncarried::release(kind, start);
  return result;
}

}  // namespace

CUresult allocate_device(Target<CUdeviceptr*, size_t> target, CUdeviceptr* start, size_t size) {
  const auto in_driver = [&] { return target.raw(start, size); };
  if (start == nullptr || size == 0) return in_driver();
  const bool is_block = recovery::lost_tensors::before_allocation();
  const CUresult result = allocate(
      target.site, {size}, *start,
      [&](Context& context) {
        return objects::device_memory::allocate(context, size, diagnose::current_callers(nullptr));
      },
      in_driver);
  // This is a tensor's if caching is off. Otherwise the allocator's report takes its place.
  if (is_block && result == CUDA_SUCCESS) lost_work::blocks::record_allocation({*start, size});
  return result;
}

CUresult allocate_pitched(Target<CUdeviceptr*, size_t*, size_t, size_t, unsigned> target, CUdeviceptr* start,
                          size_t* pitch, size_t width, size_t height, unsigned element_size) {
  const auto in_driver = [&] { return target.raw(start, pitch, width, height, element_size); };
  const size_t row = round_up(width, objects::Heap::alignment);
  size_t size = 0;
  const bool is_valid = start != nullptr && pitch != nullptr && !__builtin_mul_overflow(row, height, &size) &&
                        size != 0 && (element_size == 4 || element_size == 8 || element_size == 16);
  if (!is_valid) return in_driver();
  const auto from_heap = [&](Context& context) {
    const std::optional<uint64_t> made =
        objects::device_memory::allocate(context, size, diagnose::current_callers(nullptr));
    *pitch = row;
    return made;
  };
  return allocate(target.site, {size}, *start, from_heap, in_driver);
}

CUresult free_device(Target<CUdeviceptr> target, CUdeviceptr start) {
  if (const auto result = try_freeing(start, true)) return *result;
  return free_uncarried(start, [&] { return target.raw(start); });
}

CUresult free_in_stream(Target<CUdeviceptr, CUstream> target, CUdeviceptr start, CUstream stream) {
  objects::Stream* known = objects::find_stream({stream}, target.site.per_thread);
  // A green context's stream is not followed, so there is no learning later that its work has ended.
  if (known == nullptr && allocations::locate(start).is_claimed) DRIVER(cuStreamSynchronize).or_throw(stream);
  if (const auto result = try_freeing(start, true, known)) return *result;
  return free_uncarried(start, [&] { return target(start, stream); });
}

CUresult free_own(uint64_t start) {
  return free_allocation(allocations::locate(start).allocation.value(), true);
}

bool reclaim_all() {
  bool has_freed = false;
  for (Context* context : Context::all_active()) {
    if (allocations::any_withdrawn(*context))
      has_freed |= reclaim(*context) == CUDA_SUCCESS && !allocations::any_withdrawn(*context);
  }
  return has_freed;
}

CUresult get_free_memory(Target<size_t*, size_t*> target, size_t* free, size_t* total) {
  reclaim_all();
  objects::device_memory::trim();
  objects::snapshot_memory::trim();
  objects::graph_memory::collect();
  if (recovery::runtime().worker.release_memory()) objects::VariableMemory::collect();
  const CUresult result = target.raw(free, total);
  const Context* context = objects::Thread::self().active_context();
  if (result != CUDA_SUCCESS || context == nullptr) return result;
  if (free != nullptr) *free = objects::budget::cap_free(context->device(), *free);
  if (total != nullptr) *total = objects::budget::cap_total(*total);
  return result;
}

CUresult get_total_memory(Target<size_t*, CUdevice> target, size_t* total, CUdevice device) {
  const CUresult result = target.raw(total, device);
  if (result == CUDA_SUCCESS) *total = objects::budget::cap_total(*total);
  return result;
}

CUresult share_memory(Target<CUipcMemHandle*, CUdeviceptr> target, CUipcMemHandle* handle,
                      CUdeviceptr address) {
  const allocations::Place place = allocations::locate(address);
  if (!place.is_claimed) return Taints<Kind::ipc>::run(target, handle, address);
  const auto& allocation = place.allocation;
  if (handle == nullptr || !allocation || !allocation->on_device || allocation->context == nullptr ||
      allocation->is_borrowed())
    return CUDA_ERROR_INVALID_VALUE;
  *handle = objects::sharing::offer(*allocation);
  return CUDA_SUCCESS;
}

CUresult open_shared_memory(Target<CUdeviceptr*, CUipcMemHandle, unsigned> target, CUdeviceptr* start,
                            CUipcMemHandle handle, unsigned flags) {
  if (!objects::sharing::is_ours(handle)) return Holds<Kind::ipc>::run(target, start, handle, flags);
  Context* context = objects::Thread::self().active_context();
  if (context == nullptr) return CUDA_ERROR_INVALID_CONTEXT;
  if (start == nullptr || flags > CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS) return CUDA_ERROR_INVALID_VALUE;
  *start = objects::sharing::open(*context, handle);
  if (diagnose::is_called_by_nccl())
    objects::uncarried::hold(Kind::nccl_transport, *start, target.site.symbol.name());
  return CUDA_SUCCESS;
}

CUresult close_shared_memory(Target<CUdeviceptr> target, CUdeviceptr start) {
  const std::optional<allocations::Allocation> allocation = allocations::locate(start).allocation;
  if (!allocation || !allocation->is_borrowed()) return Releases<Kind::ipc>::run(target, start);
  const std::shared_lock no_new_captures(objects::captures::gate());
  const CUresult result =
      objects::captures::any_open() ? CUDA_SUCCESS : objects::finish_work(*allocation->context);
  if (result != CUDA_SUCCESS) return result;
  objects::sharing::close(start);
  objects::uncarried::release(Kind::nccl_transport, start);
  return result;
}

CUresult allocate_pinned(Site& site, void** start, size_t size, unsigned flags,
                         FunctionRef<CUresult()> in_driver) {
  constexpr unsigned known_flags =
      CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP | CU_MEMHOSTALLOC_WRITECOMBINED;
  if (start == nullptr || size == 0 || (flags & ~known_flags) != 0) return in_driver();
  CUdeviceptr made = 0;
  const CUresult result = allocate(
      site, {size, true}, made,
      [&](Context& context) { return objects::host_memory::allocate(context, size, flags); },
      [&] {
        const CUresult by_driver = in_driver();
        if (by_driver == CUDA_SUCCESS) made = address_of(*start);
        return by_driver;
      });
  if (result == CUDA_SUCCESS) *start = as_pointer(made);
  return result;
}

CUresult free_pinned(Target<void*> target, void* start) {
  if (const auto result = try_freeing(address_of(start), false)) return *result;
  return free_uncarried(address_of(start), [&] { return target.raw(start); });
}

CUresult register_host(Target<void*, size_t, unsigned> target, void* start, size_t size, unsigned flags) {
  if (allocations::locate(address_of(start)).is_claimed) return CUDA_ERROR_INVALID_VALUE;
  target.site.request = {size, true};
  const CUresult result = target.raw(start, size, flags);
  Context* context = objects::Thread::self().active_context();
  if (result == CUDA_SUCCESS && context != nullptr) {
    objects::host_memory::mark_registered(*context, {address_of(start), size}, flags);
  }
  return result;
}

CUresult unregister_host(Target<void*> target, void* start) {
  if (allocations::locate(address_of(start)).is_claimed) return CUDA_ERROR_INVALID_VALUE;
  const CUresult result = target.raw(start);
  if (result == CUDA_SUCCESS) objects::host_memory::mark_unregistered(address_of(start));
  return result;
}

}  // namespace unstick::intercept
