#include <cstdio>

#include "memory.hpp"

namespace unstick::sim {
namespace {

int attribute_value(CUdevice_attribute attribute) {
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
      return 9;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
      return 1024;
    case CU_DEVICE_ATTRIBUTE_WARP_SIZE:
      return 32;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK:
      return 48 << 10;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN:
      return 227 << 10;
    case CU_DEVICE_ATTRIBUTE_TEXTURE_ALIGNMENT:
      return 512;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
    case CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING:
    case CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY:
    case CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM:
    case CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY:
    case CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED:
      return 1;
    default:
      return 0;
  }
}

/// A query that a fault doesn't affect.
CUresult about(const char* name, CUdevice device, FunctionRef<void()> body) {
  return enter(name, Needs::init, [&] {
    checked_device(device);
    body();
  });
}

}  // namespace

SIM_API cuDriverGetVersion(int* version) {
  return enter(__func__, Needs::nothing, [&] { out(version) = CUDA_VERSION; });
}

SIM_API cuDeviceGetCount(int* count) {
  return enter(__func__, Needs::init, [&] { out(count) = device_count; });
}

SIM_API cuDeviceGet(CUdevice* device, int ordinal) {
  return about(__func__, ordinal, [&] { out(device) = ordinal; });
}

SIM_API cuDeviceGetName(char* name, int room, CUdevice device) {
  return about(__func__, device, [&] {
    require(name != nullptr && room > 0);
    std::snprintf(name, room, "Simulated GPU %d", device);
  });
}

SIM_API cuDeviceTotalMem_v2(size_t* bytes, CUdevice device) {
  return about(__func__, device, [&] { out(bytes) = board::device_memory(); });
}

SIM_API cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  return about(__func__, device, [&] { out(value) = attribute_value(attribute); });
}

SIM_API cuDeviceCanAccessPeer(int* can, CUdevice device, CUdevice peer) {
  return about(__func__, device, [&] { out(can) = checked_device(peer) != device ? 1 : 0; });
}

}  // namespace unstick::sim
