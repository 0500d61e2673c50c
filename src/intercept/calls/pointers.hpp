#pragma once

#include "intercept/policy.hpp"

/// Questions about addresses. The answers for unstick's allocations are what the driver would give for its
/// own.
namespace unstick::intercept {

CUresult get_pointer_attribute(Target<void*, CUpointer_attribute, CUdeviceptr> target, void* value,
                               CUpointer_attribute attribute, CUdeviceptr address);
CUresult get_pointer_attributes(Target<unsigned, CUpointer_attribute*, void**, CUdeviceptr> target,
                                unsigned count, CUpointer_attribute* attributes, void** values,
                                CUdeviceptr address);
CUresult set_pointer_attribute(Target<const void*, CUpointer_attribute, CUdeviceptr> target,
                               const void* value, CUpointer_attribute attribute, CUdeviceptr address);
CUresult get_address_range(Target<CUdeviceptr*, size_t*, CUdeviceptr> target, CUdeviceptr* start,
                           size_t* size, CUdeviceptr address);
CUresult get_host_flags(Target<unsigned*, void*> target, unsigned* flags, void* address);
CUresult get_device_pointer(Target<CUdeviceptr*, void*, unsigned> target, CUdeviceptr* mapped, void* address,
                            unsigned flags);

}  // namespace unstick::intercept
