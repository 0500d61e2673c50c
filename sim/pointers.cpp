#include <cstring>

#include "memory.hpp"

namespace sim {
namespace {

using Kind = Region::Kind;

template <class T>
void put(void* data, T value) {
  require(data != nullptr);
  std::memcpy(data, &value, sizeof(T));  // NOLINT(bugprone-sizeof-expression): some values are handles.
}

/// A region with no size stands for an unknown pointer.
void describe(void* data, CUpointer_attribute attribute, CUdeviceptr address, const Region& region) {
  const Reservation* reservation = region.kind == Kind::mapped ? reservation_at(address) : nullptr;
  const bool is_known = region.size != 0;
  switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT:
      return put(data, region.context != nullptr ? handle_of(*region.context) : nullptr);
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
      if (!is_known) return put(data, 0U);
      return put<unsigned>(data, region.is_host() ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE);
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
      return put(data, is_known ? address : 0);
    case CU_POINTER_ATTRIBUTE_HOST_POINTER:
      return put(data, region.is_host() || region.kind == Kind::managed ? address : 0);
    case CU_POINTER_ATTRIBUTE_SYNC_MEMOPS:
      return put(data, region.sync_memops);
    case CU_POINTER_ATTRIBUTE_BUFFER_ID:
      return put(data, region.id);
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
      return put<unsigned>(data, region.kind == Kind::managed ? 1 : 0);
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
      return put(data, region.device);
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
      return put(data, reservation != nullptr ? reservation->base : region.base);
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
      return put(data, reservation != nullptr ? reservation->size : region.size);
    case CU_POINTER_ATTRIBUTE_MAPPED:
      return put<unsigned>(data, is_known ? 1 : 0);
    case CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE:
      return put(data, region.pool);
    case CU_POINTER_ATTRIBUTE_IS_GPU_DIRECT_RDMA_CAPABLE:
      return put<unsigned>(data, region.is_for_rdma ? 1 : 0);
    case CU_POINTER_ATTRIBUTE_IS_HW_DECOMPRESS_CAPABLE:
      return put<unsigned>(data, region.is_for_decompression ? 1 : 0);
    default:
      throw Error{CUDA_ERROR_INVALID_VALUE};
  }
}

Region& known_region(CUdeviceptr address, CUresult otherwise = CUDA_ERROR_INVALID_VALUE) {
  Region* region = region_at(address);
  if (region == nullptr) throw Error{otherwise};
  return *region;
}

}  // namespace

SIM_API cuMemGetAddressRange_v2(CUdeviceptr* base, size_t* size, CUdeviceptr address) {
  return enter(__func__, [&] {
    current_context();
    const Region& region = known_region(address, CUDA_ERROR_NOT_FOUND);
    out_if_wanted(base, region.base);
    out_if_wanted(size, region.size);
  });
}

SIM_API cuPointerGetAttribute(void* data, CUpointer_attribute attribute, CUdeviceptr address) {
  return enter(__func__, [&] {
    const Region& region = known_region(address);
    require(attribute != CU_POINTER_ATTRIBUTE_HOST_POINTER || region.is_host() ||
            region.kind == Kind::managed);
    describe(data, attribute, address, region);
  });
}

SIM_API cuPointerGetAttributes(unsigned count, CUpointer_attribute* attributes, void** data,
                               CUdeviceptr address) {
  return enter(__func__, [&] {
    require(count != 0 && attributes != nullptr && data != nullptr);
    const Region unknown{.device = CU_DEVICE_INVALID, .id = 0};
    const Region* region = region_at(address);
    for (unsigned i = 0; i < count; ++i) {
      describe(data[i], attributes[i], address, region != nullptr ? *region : unknown);
    }
  });
}

SIM_API cuPointerSetAttribute(const void* value, CUpointer_attribute attribute, CUdeviceptr address) {
  return enter(__func__, [&] {
    require(value != nullptr && attribute == CU_POINTER_ATTRIBUTE_SYNC_MEMOPS);
    Region& region = known_region(address);
    require(region.kind != Kind::mapped, CUDA_ERROR_NOT_SUPPORTED);
    region.sync_memops = *static_cast<const unsigned*>(value) != 0 ? 1 : 0;
  });
}

}  // namespace sim
