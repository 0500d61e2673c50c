#include <cstdio>
#include <cstdlib>

#include "hardware.hpp"
#include "memory.hpp"

namespace sim {
namespace {

constexpr std::array<std::pair<CUdevice_attribute, int>, 22> quantities{{
    {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, hardware::architecture / 10},
    {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, hardware::architecture % 10},
    {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, hardware::multiprocessors},
    {CU_DEVICE_ATTRIBUTE_WARP_SIZE, hardware::warp},
    {CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK, hardware::threads_per_block},
    {CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR, hardware::threads_per_multiprocessor},
    {CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR, hardware::blocks_per_multiprocessor},
    {CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X, hardware::block[0]},
    {CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y, hardware::block[1]},
    {CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z, hardware::block[2]},
    {CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X, hardware::grid[0]},
    {CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y, hardware::grid[1]},
    {CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z, hardware::grid[2]},
    {CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK, hardware::registers},
    {CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR, hardware::registers},
    {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK, hardware::shared_by_default},
    {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, hardware::shared_by_opting_in},
    {CU_DEVICE_ATTRIBUTE_RESERVED_SHARED_MEMORY_PER_BLOCK, hardware::shared_reserved},
    {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR, hardware::shared_per_multiprocessor},
    {CU_DEVICE_ATTRIBUTE_TOTAL_CONSTANT_MEMORY, 64 << 10},
    {CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE, 50 << 20},
    {CU_DEVICE_ATTRIBUTE_TEXTURE_ALIGNMENT, 512},
}};

int is_set(const char* variable) {
  const char* value = std::getenv(variable);
  return value != nullptr && std::string_view(value) == "1" ? 1 : 0;
}

int attribute_value(CUdevice_attribute attribute) {
  for (const auto& [each, value] : quantities) {
    if (each == attribute) return value;
  }
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_MPS_ENABLED:
      return is_set("SIM_MPS");
    case CU_DEVICE_ATTRIBUTE_KERNEL_EXEC_TIMEOUT:
      return is_set("SIM_WATCHDOG");
    case CU_DEVICE_ATTRIBUTE_MEM_DECOMPRESS_ALGORITHM_MASK:
      return is_set("SIM_DECOMPRESS");
    case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH:
    case CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH:
    case CU_DEVICE_ATTRIBUTE_COMPUTE_PREEMPTION_SUPPORTED:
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

bool has_decompression_engine() {
  return attribute_value(CU_DEVICE_ATTRIBUTE_MEM_DECOMPRESS_ALGORITHM_MASK) != 0;
}

SIM_API cuDriverGetVersion(int* version) {
  const char* claimed = std::getenv("SIM_VERSION");
  return enter(__func__, Needs::nothing,
               [&] { out(version) = claimed != nullptr ? std::stoi(claimed) : CUDA_VERSION; });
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

}  // namespace sim
