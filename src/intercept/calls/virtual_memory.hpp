#pragma once

#include "intercept/policy.hpp"

/// The calls with which a program maps memory itself. The handles are plain integers, so no type says which
/// arguments to translate.
namespace unstick::intercept {

using MemoryHandle = CUmemGenericAllocationHandle;
using Flags = unsigned long long;

CUresult reserve_addresses(Target<CUdeviceptr*, size_t, size_t, CUdeviceptr, Flags> target,
                           CUdeviceptr* start, size_t size, size_t alignment, CUdeviceptr hint, Flags flags);
CUresult free_addresses(Target<CUdeviceptr, size_t> target, CUdeviceptr start, size_t size);

CUresult create_memory(Target<MemoryHandle*, size_t, const CUmemAllocationProp*, Flags> target,
                       MemoryHandle* handle, size_t size, const CUmemAllocationProp* properties, Flags flags);
CUresult retain_memory(Target<MemoryHandle*, void*> target, MemoryHandle* handle, void* address);
CUresult release_memory(Target<MemoryHandle> target, MemoryHandle handle);
CUresult describe_memory(Target<CUmemAllocationProp*, MemoryHandle> target, CUmemAllocationProp* properties,
                         MemoryHandle handle);
CUresult export_memory(Target<void*, MemoryHandle, CUmemAllocationHandleType, Flags> target, void* shared,
                       MemoryHandle handle, CUmemAllocationHandleType type, Flags flags);
CUresult import_memory(Target<MemoryHandle*, void*, CUmemAllocationHandleType> target, MemoryHandle* handle,
                       void* shared, CUmemAllocationHandleType type);
CUresult bind_multicast(Target<MemoryHandle, size_t, MemoryHandle, size_t, size_t, Flags> target,
                        MemoryHandle group, size_t group_offset, MemoryHandle handle, size_t offset,
                        size_t size, Flags flags);
CUresult bind_multicast_on_device(
    Target<MemoryHandle, CUdevice, size_t, MemoryHandle, size_t, size_t, Flags> target, MemoryHandle group,
    CUdevice device, size_t group_offset, MemoryHandle handle, size_t offset, size_t size, Flags flags);
CUresult bind_endpoint(
    Target<CUlogicalEndpointId, CUdevice, cuuint64_t, MemoryHandle, cuuint64_t, cuuint64_t, Flags> target,
    CUlogicalEndpointId endpoint, CUdevice device, cuuint64_t endpoint_offset, MemoryHandle handle,
    cuuint64_t offset, cuuint64_t size, Flags flags);

CUresult map_memory(Target<CUdeviceptr, size_t, size_t, MemoryHandle, Flags> target, CUdeviceptr start,
                    size_t size, size_t offset, MemoryHandle handle, Flags flags);
CUresult unmap_memory(Target<CUdeviceptr, size_t> target, CUdeviceptr start, size_t size);
CUresult set_access(Target<CUdeviceptr, size_t, const CUmemAccessDesc*, size_t> target, CUdeviceptr start,
                    size_t size, const CUmemAccessDesc* access, size_t count);

}  // namespace unstick::intercept
