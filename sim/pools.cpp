// Memory pools. They keep nothing in reserve: each allocation has pages of its own.

#include <cstring>
#include <span>

#include "memory.hpp"
#include "operations.hpp"

namespace sim {
namespace {

struct Pool : Object {
  using Handle = CUmemoryPool;
  std::optional<Counted<board::Live::object>> counted;  ///< Default pools aren't.
  CUdevice device = 0;
  Access access{};
  bool is_for_decompression = false;
  std::map<CUmemPool_attribute, cuuint64_t> attributes{
      {CU_MEMPOOL_ATTR_REUSE_FOLLOW_EVENT_DEPENDENCIES, 1},
      {CU_MEMPOOL_ATTR_REUSE_ALLOW_OPPORTUNISTIC, 1},
      {CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES, 1}};
};

struct DevicePools {
  Pool* by_default = nullptr;
  Pool* current = nullptr;
};

Pool& pool_of(CUmemoryPool handle) { return get<Pool>(handle, CUDA_ERROR_INVALID_VALUE); }

Pool& add_pool(CUdevice device) {
  auto& pool = create<Pool>({});
  pool.device = device;
  pool.access[device] = CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
  return pool;
}

DevicePools& pools_of(CUdevice device) {
  DevicePools& pools = immortal<std::array<DevicePools, device_count>>()[checked_device(device)];
  if (pools.by_default == nullptr) pools.by_default = pools.current = &add_pool(device);
  return pools;
}

void for_each_allocation(const Pool& pool, FunctionRef<void(Region&)> visit) {
  for (auto& [base, region] : regions()) {
    if (region.pool == handle_of(pool)) visit(region);
  }
}

void update_usage(Pool& pool) {
  cuuint64_t used = 0;
  for_each_allocation(pool, [&](const Region& region) { used += region.size; });
  auto& values = pool.attributes;
  values[CU_MEMPOOL_ATTR_USED_MEM_CURRENT] = values[CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT] = used;
  for (const auto high : {CU_MEMPOOL_ATTR_USED_MEM_HIGH, CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH})
    values[high] = std::max(values[high], used);
}

/// The attributes that are switches are ints; the others are 64 bits wide.
size_t width_of(CUmemPool_attribute attribute) {
  require(attribute >= CU_MEMPOOL_ATTR_REUSE_FOLLOW_EVENT_DEPENDENCIES &&
          attribute <= CU_MEMPOOL_ATTR_USED_MEM_HIGH);
  return attribute < CU_MEMPOOL_ATTR_RELEASE_THRESHOLD ? sizeof(int) : sizeof(cuuint64_t);
}

void allocate_from(Pool& pool, CUdeviceptr* address, size_t size, Stream& stream) {
  out(address) = 0;
  if (size == 0) return;
  if (stream.capture) {
    CUDA_MEM_ALLOC_NODE_PARAMS_v2 request{};
    request.poolProps.location = {CU_MEM_LOCATION_TYPE_DEVICE, pool.device};
    request.bytesize = size;
    const Operation operation = allocation_operation(request);
    captured(stream, operation);
    *address = operation.parameters.alloc.dptr;
    return;
  }
  Region& region = allocate(Region::Kind::pooled, size, primary_context(pool.device));
  region.context = nullptr;
  region.pool = handle_of(pool);
  region.granted = pool.access;
  region.is_for_decompression = pool.is_for_decompression;
  *address = region.base;
  update_usage(pool);
}

}  // namespace

SIM_API cuDeviceGetDefaultMemPool(CUmemoryPool* pool, CUdevice device) {
  return enter(__func__, [&] { out(pool) = handle_of(*pools_of(device).by_default); });
}

SIM_API cuDeviceGetMemPool(CUmemoryPool* pool, CUdevice device) {
  return enter(__func__, [&] { out(pool) = handle_of(*pools_of(device).current); });
}

SIM_API cuDeviceSetMemPool(CUdevice device, CUmemoryPool pool) {
  return enter(__func__, [&] {
    require(pool_of(pool).device == device);
    pools_of(device).current = &pool_of(pool);
  });
}

SIM_API cuMemPoolCreate(CUmemoryPool* handle, const CUmemPoolProps* properties) {
  return enter(__func__, [&] {
    require(handle != nullptr && out(properties).allocType == CU_MEM_ALLOCATION_TYPE_PINNED);
    Pool& pool = add_pool(device_at(properties->location));
    pool.counted.emplace();
    pool.is_for_decompression =
        properties->usage == CU_MEM_POOL_CREATE_USAGE_HW_DECOMPRESS && has_decompression_engine();
    *handle = handle_of(pool);
  });
}

SIM_API cuMemPoolDestroy(CUmemoryPool handle) {
  return enter(__func__, [&] {
    const Pool& pool = pool_of(handle);
    DevicePools& pools = pools_of(pool.device);
    require(&pool != pools.by_default);
    if (&pool == pools.current) pools.current = pools.by_default;
    for_each_allocation(pool, [](Region& region) { region.pool = nullptr; });
    destroy(pool);
  });
}

SIM_API cuMemPoolSetAttribute(CUmemoryPool pool, CUmemPool_attribute attribute, void* value) {
  return enter(__func__, [&] {
    cuuint64_t wide = 0;
    std::memcpy(&wide, &out(static_cast<char*>(value)), width_of(attribute));
    const bool is_high =
        attribute == CU_MEMPOOL_ATTR_USED_MEM_HIGH || attribute == CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH;
    require(attribute <= CU_MEMPOOL_ATTR_RELEASE_THRESHOLD || (is_high && wide == 0));
    pool_of(pool).attributes[attribute] = wide;
  });
}

SIM_API cuMemPoolGetAttribute(CUmemoryPool pool, CUmemPool_attribute attribute, void* value) {
  return enter(__func__, [&] {
    update_usage(pool_of(pool));
    std::memcpy(&out(static_cast<char*>(value)), &pool_of(pool).attributes[attribute], width_of(attribute));
  });
}

SIM_API cuMemPoolSetAccess(CUmemoryPool handle, const CUmemAccessDesc* grants, size_t count) {
  return enter(__func__, [&] {
    Pool& pool = pool_of(handle);
    for (const CUmemAccessDesc& grant : std::span(&out(grants), count)) {
      const CUdevice device = device_at(grant.location);
      require(device != pool.device || grant.flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE,
              CUDA_ERROR_INVALID_DEVICE);
      pool.access[device] = grant.flags;
    }
    for_each_allocation(pool, [&](Region& region) { region.granted = pool.access; });
  });
}

SIM_API cuMemPoolGetAccess(CUmemAccess_flags* flags, CUmemoryPool pool, CUmemLocation* location) {
  return enter(__func__, [&] { out(flags) = pool_of(pool).access[device_at(out(location))]; });
}

SIM_API cuMemPoolTrimTo(CUmemoryPool pool, size_t) {
  return enter(__func__, [&] { pool_of(pool); });
}

SIM_API cuMemAllocAsync(CUdeviceptr* address, size_t size, CUstream handle) {
  return enter(__func__, [&] {
    Stream& stream = stream_of(handle);
    allocate_from(*pools_of(stream.context->device).current, address, size, stream);
  });
}

SIM_API cuMemAllocFromPoolAsync(CUdeviceptr* address, size_t size, CUmemoryPool pool, CUstream stream) {
  return enter(__func__, [&] { allocate_from(pool_of(pool), address, size, stream_of(stream)); });
}

SIM_API cuMemFreeAsync(CUdeviceptr address, CUstream stream) {
  return enter(__func__, [&] {
    if (address == 0 || (stream_of(stream).capture && captured(stream_of(stream), free_operation(address))))
      return;
    if (const auto freed = free_graph_allocation(address)) {
      enqueue(stream_of(stream), {[freed] {}});
      return;
    }
    const Region* region = region_at(address);
    const bool is_plain = region != nullptr && region->kind == Region::Kind::plain;
    region_starting(address, is_plain ? Region::Kind::plain : Region::Kind::pooled);
    enqueue(stream_of(stream), {[=] { regions().erase(address); }});
  });
}

}  // namespace sim
