#include "intercept/calls/virtual_memory.hpp"

#include <fcntl.h>

#include <bit>

#include "diagnose/audience.hpp"
#include "driver/reservation.hpp"
#include "objects/memory/allocations.hpp"
#include "objects/memory/arena.hpp"
#include "objects/memory/mappings.hpp"
#include "objects/memory/reservations.hpp"
#include "recovery/lost_tensors.hpp"
#include "support/mutex.hpp"

namespace unstick::intercept {
namespace {

namespace mappings = objects::mappings;
namespace reservations = objects::reservations;
namespace uncarried = objects::uncarried;
using objects::Physical;

/// The app handles, with a count each. A mapping keeps the memory after the last handle has gone.
struct Handles : Mutex<LockKind::memory_handles> {};

std::shared_ptr<Physical> find(MemoryHandle handle) {
  return registry<Physical>().share({as_pointer<Physical::Handle>(handle)});
}

MemoryHandle hand_out(const std::shared_ptr<Physical>& physical) {
  const std::lock_guard lock(immortal<Handles>());
  if (physical->references++ == 0) registry<Physical>().add(physical);
  return address_of(physical->app_handle().value);
}

MemoryHandle driver_memory_handle(MemoryHandle handle) {
  const std::shared_ptr<Physical> physical = find(handle);
  if (physical) return physical->handle();
  if (uncarried::is_orphan(handle))
    throw driver::Failure(CUDA_ERROR_INVALID_VALUE, "it ended with its instance");
  return handle;
}

/// The driver would check this, but sees one reservation where the program has many.
void check_reserved(Range range) {
  for (uint64_t address = range.start; address - range.start < range.size;) {
    const std::optional<Range> reserved = reservations::around(address);
    if (!reserved) throw driver::Failure(CUDA_ERROR_INVALID_VALUE, "these addresses are not reserved");
    address = reserved->end();
  }
}

}  // namespace

CUresult reserve_addresses(Target<CUdeviceptr*, size_t, size_t, CUdeviceptr, Flags> target,
                           CUdeviceptr* start, size_t size, size_t alignment, CUdeviceptr hint, Flags flags) {
  const bool is_ordinary = start != nullptr && size != 0 && size % objects::Arena::step == 0 &&
                           hint % objects::Arena::step == 0 && flags == 0 && std::popcount(alignment) <= 1;
  if (!is_ordinary) return Holds<Kind::virtual_memory>::run(target, start, size, alignment, hint, flags);
  *start = reservations::make(size, alignment, hint);
  return CUDA_SUCCESS;
}

CUresult free_addresses(Target<CUdeviceptr, size_t> target, CUdeviceptr start, size_t size) {
  if (uncarried::is_held(Kind::virtual_memory, start) && !reservations::around(start))
    return Releases<Kind::virtual_memory>::run(target, start, size);
  const std::optional<Range> reserved = reservations::around(start);
  if (!reserved || reserved->start != start || reserved->size != size || mappings::any_in(*reserved))
    return CUDA_ERROR_INVALID_VALUE;
  reservations::end(*reserved);
  return CUDA_SUCCESS;
}

CUresult create_memory(Target<MemoryHandle*, size_t, const CUmemAllocationProp*, Flags> target,
                       MemoryHandle* handle, size_t size, const CUmemAllocationProp* properties,
                       Flags flags) {
  if (handle == nullptr || properties == nullptr) return target.raw(handle, size, properties, flags);
  const bool on_device = properties->location.type == CU_MEM_LOCATION_TYPE_DEVICE;
  target.site.request = {size, !on_device, on_device ? properties->location.id : -1};
  if (on_device) recovery::lost_tensors::before_allocation();
  const objects::budget::Charge charge =
      on_device ? objects::budget::charge(properties->location.id, size) : nullptr;
  if (flags == 0 && (properties->requestedHandleTypes & ~Physical::by_descriptor) == 0) {
    const CUresult result = caught([&] {
      const std::shared_ptr<Physical> made = Physical::create(size, *properties);
      made->charge = charge;
      *handle = hand_out(made);
      return CUDA_SUCCESS;
    });
    if (result != CUDA_ERROR_INVALID_VALUE && result != CUDA_ERROR_NOT_SUPPORTED) return result;
  }
  const CUresult result = target.raw(handle, size, properties, flags);
  if (result == CUDA_SUCCESS)
    uncarried::hold(Kind::virtual_memory, *handle, target.site.symbol.name(), charge);
  return result;
}

CUresult retain_memory(Target<MemoryHandle*, void*> target, MemoryHandle* handle, void* address) {
  if (objects::allocations::locate(address_of(address)).is_claimed) return CUDA_ERROR_INVALID_VALUE;
  const std::optional<mappings::Mapping> mapping = mappings::at(address_of(address));
  if (handle == nullptr || !mapping || !mapping->physical)
    return Holds<Kind::virtual_memory>::run(target, handle, address);
  *handle = hand_out(mapping->physical);
  return CUDA_SUCCESS;
}

CUresult release_memory(Target<MemoryHandle> target, MemoryHandle handle) {
  const std::shared_ptr<Physical> physical = find(handle);
  if (!physical) return Releases<Kind::virtual_memory>::run(target, driver_memory_handle(handle));
  const std::lock_guard lock(immortal<Handles>());
  if (--physical->references == 0) registry<Physical>().remove(*physical);
  return CUDA_SUCCESS;
}

CUresult describe_memory(Target<CUmemAllocationProp*, MemoryHandle> target, CUmemAllocationProp* properties,
                         MemoryHandle handle) {
  const std::shared_ptr<Physical> physical = find(handle);
  if (!physical || properties == nullptr) return target.raw(properties, driver_memory_handle(handle));
  *properties = physical->properties;
  return CUDA_SUCCESS;
}

CUresult export_memory(Target<void*, MemoryHandle, CUmemAllocationHandleType, Flags> target, void* shared,
                       MemoryHandle handle, CUmemAllocationHandleType type, Flags flags) {
  const std::shared_ptr<Physical> physical = find(handle);
  if (!physical || physical->is_imported() || shared == nullptr || flags != 0 ||
      type != Physical::by_descriptor)
    return target.raw(shared, driver_memory_handle(handle), type, flags);
  if (physical->properties.requestedHandleTypes != type) return CUDA_ERROR_INVALID_VALUE;
  *static_cast<int*>(shared) = physical->share().release();
  physical->mark_exported();
  const uint64_t key = address_of(physical.get());
  if (diagnose::is_called_by_nccl() && !uncarried::is_held(Kind::nccl_transport, key))
    uncarried::hold(Kind::nccl_transport, key, target.site.symbol.name());
  return CUDA_SUCCESS;
}

CUresult import_memory(Target<MemoryHandle*, void*, CUmemAllocationHandleType> target, MemoryHandle* handle,
                       void* shared, CUmemAllocationHandleType type) {
  const CUresult result = target.raw(handle, shared, type);
  if (result != CUDA_SUCCESS) return result;
  CUmemAllocationProp properties{};
  const bool is_memory = type == Physical::by_descriptor &&
                         DRIVER(cuMemGetAllocationPropertiesFromHandle)(&properties, *handle) == CUDA_SUCCESS;
  Descriptor kept(is_memory ? fcntl(static_cast<int>(address_of(shared)), F_DUPFD_CLOEXEC, 0) : -1);
  if (!kept) {
    uncarried::hold(Kind::virtual_memory, *handle, target.site.symbol.name());
    return result;
  }
  const std::shared_ptr<Physical> made = Physical::imported(*handle, std::move(kept), 0, properties);
  if (diagnose::is_called_by_nccl())
    uncarried::hold(Kind::nccl_transport, address_of(made.get()), target.site.symbol.name());
  *handle = hand_out(made);
  return result;
}

CUresult bind_multicast(Target<MemoryHandle, size_t, MemoryHandle, size_t, size_t, Flags> target,
                        MemoryHandle group, size_t group_offset, MemoryHandle handle, size_t offset,
                        size_t size, Flags flags) {
  return target.raw(driver_memory_handle(group), group_offset, driver_memory_handle(handle), offset, size,
                    flags);
}

CUresult bind_multicast_on_device(
    Target<MemoryHandle, CUdevice, size_t, MemoryHandle, size_t, size_t, Flags> target, MemoryHandle group,
    CUdevice device, size_t group_offset, MemoryHandle handle, size_t offset, size_t size, Flags flags) {
  return target.raw(driver_memory_handle(group), device, group_offset, driver_memory_handle(handle), offset,
                    size, flags);
}

CUresult bind_endpoint(
    Target<CUlogicalEndpointId, CUdevice, cuuint64_t, MemoryHandle, cuuint64_t, cuuint64_t, Flags> target,
    CUlogicalEndpointId endpoint, CUdevice device, cuuint64_t endpoint_offset, MemoryHandle handle,
    cuuint64_t offset, cuuint64_t size, Flags flags) {
  return target.raw(endpoint, device, endpoint_offset, driver_memory_handle(handle), offset, size, flags);
}

CUresult map_memory(Target<CUdeviceptr, size_t, size_t, MemoryHandle, Flags> target, CUdeviceptr start,
                    size_t size, size_t offset, MemoryHandle handle, Flags flags) {
  if (objects::allocations::locate(start).is_claimed || flags != 0) return CUDA_ERROR_INVALID_VALUE;
  if (driver::reservation::overlaps_any({start, size})) check_reserved({start, size});
  const std::shared_ptr<Physical> physical = find(handle);
  mappings::map({{start, size}, physical, offset}, driver_memory_handle(handle));
  if (!physical) uncarried::hold(Kind::foreign_mapping, start, target.site.symbol.name());
  return CUDA_SUCCESS;
}

CUresult unmap_memory(Target<CUdeviceptr, size_t>, CUdeviceptr start, size_t size) {
  if (objects::allocations::locate(start).is_claimed) return CUDA_ERROR_INVALID_VALUE;
  for (const mappings::Mapping& gone : mappings::unmap({start, size})) {
    if (!gone.physical) uncarried::release(Kind::foreign_mapping, gone.range.start);
  }
  return CUDA_SUCCESS;
}

CUresult set_access(Target<CUdeviceptr, size_t, const CUmemAccessDesc*, size_t> target, CUdeviceptr start,
                    size_t size, const CUmemAccessDesc* access, size_t count) {
  if (objects::allocations::locate(start).is_claimed) return CUDA_ERROR_INVALID_VALUE;
  if (access == nullptr) return target.raw(start, size, access, count);
  mappings::set_access({start, size}, {access, count});
  return CUDA_SUCCESS;
}

}  // namespace unstick::intercept
