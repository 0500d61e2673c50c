#include "intercept/calls/pointers.hpp"

#include <cstring>

#include "objects/memory/allocations.hpp"
#include "objects/memory/mappings.hpp"
#include "objects/memory/reservations.hpp"
#include "support/bytes.hpp"

namespace unstick::intercept {
namespace {

using objects::allocations::Allocation;

/// An address as the driver should be asked about it.
struct Subject {
  explicit Subject(CUdeviceptr asked_about) : given(asked_about) {
    constexpr CUdeviceptr never_allocated = 8;
    const objects::allocations::Place place = objects::allocations::locate(given);
    allocation = place.allocation;
    if (allocation && allocation->graph_device)
      allocation = objects::graph_memory::as_shown(*allocation, given);
    address = place.is_claimed && !allocation ? never_allocated : to_driver_source(given);
  }

  std::optional<Allocation> allocation;
  CUdeviceptr given;
  CUdeviceptr address;
};

template <class T>
void store(void* place, T value) {
  std::memcpy(place, &value, sizeof(T));
}

bool is_fit_for_decompression(const Subject& subject, const CUmemAllocationProp& made) {
  if ((made.allocFlags.usage & CU_MEM_CREATE_USAGE_HW_DECOMPRESS) != 0) return true;
  // The driver says so of memory from `cuMemAlloc` even on a GPU that has no such engine.
  return subject.allocation && subject.allocation->heap != nullptr &&
         driver::attribute_of(made.location.id, CU_DEVICE_ATTRIBUTE_MEM_DECOMPRESS_ALGORITHM_MASK) == 0;
}

/// An instance that has imported memory doesn't know what the memory was made for.
void correct_use(const Subject& subject, CUpointer_attribute attribute, void* value) {
  const auto mapping = objects::mappings::at(subject.address);
  if (!mapping || !mapping->physical) return;
  const CUmemAllocationProp& made = mapping->physical->properties;
  const bool is_capable = attribute == CU_POINTER_ATTRIBUTE_IS_GPU_DIRECT_RDMA_CAPABLE
                              ? made.allocFlags.gpuDirectRDMACapable != 0
                              : is_fit_for_decompression(subject, made);
  if (is_capable) store(value, true);
}

/// For an address that is not in one of unstick's allocations.
void correct_other(const Subject& subject, CUpointer_attribute attribute, void* value) {
  switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT:
      if (objects::handles_differ()) to_app(*static_cast<CUcontext*>(value));
      return;
    case CU_POINTER_ATTRIBUTE_HOST_POINTER:
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
      // The driver hands an address that it doesn't know straight back.
      if (load_unaligned<CUdeviceptr>(value) == subject.address) store(value, subject.given);
      return;
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
      if (const std::optional<Range> reserved = objects::reservations::around(subject.address))
        store<uint64_t>(value,
                        attribute == CU_POINTER_ATTRIBUTE_RANGE_SIZE ? reserved->size : reserved->start);
      return;
    case CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES:
      if (const auto mapping = objects::mappings::at(subject.address); mapping && mapping->physical)
        store(value, mapping->physical->properties.requestedHandleTypes);
      return;
    default:
      return;
  }
}

void correct(const Subject& subject, CUpointer_attribute attribute, void* value) {
  if (value == nullptr) return;
  if (attribute == CU_POINTER_ATTRIBUTE_IS_GPU_DIRECT_RDMA_CAPABLE ||
      attribute == CU_POINTER_ATTRIBUTE_IS_HW_DECOMPRESS_CAPABLE)
    return correct_use(subject, attribute, value);
  if (!subject.allocation) return correct_other(subject, attribute, value);
  const Allocation& allocation = *subject.allocation;
  switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT:
      return store(value,
                   allocation.context != nullptr ? allocation.context->app_handle() : AppHandle<CUcontext>{});
    case CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE:
      return store(value, allocation.pool ? allocation.pool->app_handle() : AppHandle<CUmemoryPool>{});
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
      return store(value, allocation.range.start);
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
      return store(value, allocation.range.size);
    case CU_POINTER_ATTRIBUTE_BUFFER_ID:
      return store(value, allocation.id);
    case CU_POINTER_ATTRIBUTE_SYNC_MEMOPS:
      return store(value, allocation.sync_memops);
    case CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE:
      return store(value, allocation.on_device && allocation.context != nullptr);
    case CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES:
      return store(value, CU_MEM_HANDLE_TYPE_NONE);
    default:
      return;
  }
}

}  // namespace

CUresult get_pointer_attribute(Target<void*, CUpointer_attribute, CUdeviceptr> target, void* value,
                               CUpointer_attribute attribute, CUdeviceptr address) {
  const Subject subject(address);
  const CUresult result = target.raw(value, attribute, subject.address);
  if (result == CUDA_SUCCESS) correct(subject, attribute, value);
  return result;
}

CUresult get_pointer_attributes(Target<unsigned, CUpointer_attribute*, void**, CUdeviceptr> target,
                                unsigned count, CUpointer_attribute* attributes, void** values,
                                CUdeviceptr address) {
  const Subject subject(address);
  const CUresult result = target.raw(count, attributes, values, subject.address);
  for (unsigned i = 0; i < count && result == CUDA_SUCCESS; ++i) correct(subject, attributes[i], values[i]);
  return result;
}

CUresult set_pointer_attribute(Target<const void*, CUpointer_attribute, CUdeviceptr> target,
                               const void* value, CUpointer_attribute attribute, CUdeviceptr address) {
  const Subject subject(address);
  if (!subject.allocation || attribute != CU_POINTER_ATTRIBUTE_SYNC_MEMOPS || value == nullptr) {
    return target.raw(value, attribute, subject.address);
  }
  const bool wanted = *static_cast<const unsigned char*>(value) != 0;
  objects::allocations::set_sync_memops(address, wanted);
  if (!wanted || subject.allocation->context == nullptr) return CUDA_SUCCESS;

  // Memory of this kind has no such attribute, but its context has.
  const auto set_for_context = [](const driver::Instance& instance) {
    unsigned flags = 0;
    DRIVER(cuCtxGetFlags).in(instance).or_throw(&flags);
    DRIVER(cuCtxSetFlags).in(instance).or_throw((flags & ~CU_CTX_MAP_HOST) | CU_CTX_SYNC_MEMOPS);
  };
  objects::Context& context = *subject.allocation->context;
  const driver::ScopedContext scope(context.driver_handle());
  set_for_context(driver::current());
  context.settings.remember({&target.site.symbol}, set_for_context);
  return CUDA_SUCCESS;
}

CUresult get_address_range(Target<CUdeviceptr*, size_t*, CUdeviceptr> target, CUdeviceptr* start,
                           size_t* size, CUdeviceptr address) {
  const Subject subject(address);
  const CUresult result = target.raw(start, size, subject.address);
  if (result != CUDA_SUCCESS || !subject.allocation) return result;
  if (start != nullptr) *start = subject.allocation->range.start;
  if (size != nullptr) *size = subject.allocation->range.size;
  return result;
}

CUresult get_host_flags(Target<unsigned*, void*> target, unsigned* flags, void* address) {
  const Subject subject(address_of(address));
  if (subject.allocation && subject.allocation->on_device) return CUDA_ERROR_INVALID_VALUE;
  const CUresult result = target.raw(flags, as_pointer(subject.address));
  if (result == CUDA_SUCCESS && subject.allocation)
    *flags = subject.allocation->host_flags | CU_MEMHOSTALLOC_DEVICEMAP;
  return result;
}

CUresult get_device_pointer(Target<CUdeviceptr*, void*, unsigned> target, CUdeviceptr* mapped, void* address,
                            unsigned flags) {
  const Subject subject(address_of(address));
  if (subject.allocation && subject.allocation->on_device) return CUDA_ERROR_INVALID_VALUE;
  return target.raw(mapped, as_pointer(subject.address), flags);
}

}  // namespace unstick::intercept
