#include "objects/memory/device_pages.hpp"

#include "objects/memory/mappings.hpp"

namespace unstick::objects {
namespace {

bool is_refused(const CUmemAllocationProp& properties) {
  CUmemGenericAllocationHandle trial = 0;
  const CUresult result = DRIVER(cuMemCreate)(&trial, DevicePages::page_size(properties), &properties, 0);
  if (result == CUDA_SUCCESS) DRIVER(cuMemRelease)(trial);
  return result == CUDA_ERROR_INVALID_VALUE || result == CUDA_ERROR_NOT_SUPPORTED;
}

}  // namespace

std::optional<CUmemAllocationProp> DevicePages::properties_for(CUdevice device, Uses uses) {
  const auto has = [&](CUdevice_attribute attribute) { return driver::attribute_of(device, attribute) != 0; };
  if (!has(CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED) ||
      !has(CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED)) {
    return std::nullopt;
  }
  CUmemAllocationProp properties{};
  properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.requestedHandleTypes = Physical::by_descriptor;
  properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, device};
  properties.allocFlags.gpuDirectRDMACapable =
      uses.rdma && has(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED) ? 1 : 0;
  if (uses.decompression && has(CU_DEVICE_ATTRIBUTE_MEM_DECOMPRESS_ALGORITHM_MASK)) {
    properties.allocFlags.usage = CU_MEM_CREATE_USAGE_HW_DECOMPRESS;
    // A driver that won't export such memory must not make every allocation fail.
    if (is_refused(properties)) properties.allocFlags.usage = 0;
  }
  return properties;
}

size_t DevicePages::page_size(const CUmemAllocationProp& properties) {
  size_t size = 0;
  DRIVER(cuMemGetAllocationGranularity).or_throw(&size, &properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM);
  return size;
}

DevicePages::DevicePages(const CUmemAllocationProp& properties)
    : properties_(properties), access_{{properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE}} {}

DevicePages::~DevicePages() {
  for (const auto& [start, size] : mapped_) mappings::discard(start);
}

void DevicePages::map(uint64_t start, const std::shared_ptr<Physical>& physical) {
  const Range range{start, physical->size};
  mappings::map({range, physical});
  try {
    mappings::set_access(range, access_);
    mapped_.emplace(range.start, range.size);
  } catch (...) {
    mappings::discard(start);
    throw;
  }
}

void DevicePages::unmap(uint64_t start) {
  if (mapped_.erase(start) > 0) mappings::discard(start);
}

void DevicePages::set_access(CUdevice peer, CUmemAccess_flags flags) {
  const auto is_peer = [&](const CUmemAccessDesc& each) { return each.location.id == peer; };
  const auto known = std::find_if(access_.begin(), access_.end(), is_peer);
  if (known == access_.begin() ||
      flags == (known != access_.end() ? known->flags : CU_MEM_ACCESS_FLAGS_PROT_NONE))
    return;
  const CUmemAccessDesc change{{CU_MEM_LOCATION_TYPE_DEVICE, peer}, flags};
  for (const auto& [start, size] : mapped_) mappings::set_access({start, size}, {&change, 1});
  std::erase_if(access_, is_peer);
  if (flags != CU_MEM_ACCESS_FLAGS_PROT_NONE) access_.push_back(change);
}

}  // namespace unstick::objects
