#pragma once

#include "intercept/policy.hpp"

namespace unstick::intercept {

CUresult allocate_in_stream(Target<CUdeviceptr*, size_t, CUstream> target, CUdeviceptr* start, size_t size,
                            CUstream stream);
CUresult allocate_from_pool(Target<CUdeviceptr*, size_t, CUmemoryPool, CUstream> target, CUdeviceptr* start,
                            size_t size, CUmemoryPool pool, CUstream stream);

CUresult create_pool(Target<CUmemoryPool*, const CUmemPoolProps*> target, CUmemoryPool* pool,
                     const CUmemPoolProps* properties);
CUresult destroy_pool(Target<CUmemoryPool> target, CUmemoryPool pool);
CUresult trim_pool(Target<CUmemoryPool, size_t> target, CUmemoryPool pool, size_t least);

using PoolAttribute = Target<CUmemoryPool, CUmemPool_attribute, void*>;
CUresult set_pool_attribute(PoolAttribute target, CUmemoryPool pool, CUmemPool_attribute attribute,
                            void* value);
CUresult get_pool_attribute(PoolAttribute target, CUmemoryPool pool, CUmemPool_attribute attribute,
                            void* value);
CUresult set_pool_access(Target<CUmemoryPool, const CUmemAccessDesc*, size_t> target, CUmemoryPool pool,
                         const CUmemAccessDesc* access, size_t count);

/// The device that a call means, if it means the ordinary memory of one.
inline std::optional<CUdevice> device_in(CUdevice device) { return device; }
std::optional<CUdevice> device_in(const CUmemLocation* location, CUmemAllocationType type);

CUresult record_found_pool(const Site& site, CUmemoryPool& pool, std::optional<CUdevice> device,
                           bool is_default);
CUresult record_chosen_pool(CUmemoryPool pool, std::optional<CUdevice> device);

template <bool is_default>
struct FindsPool : Policy {
  template <class Driver, class... Where>
  static CUresult run(Driver target, CUmemoryPool* pool, Where... where) {
    const CUresult result = target.raw(pool, where...);
    return result == CUDA_SUCCESS ? record_found_pool(target.site, *pool, device_in(where...), is_default)
                                  : result;
  }
};

struct ChoosesPool : Policy {
  template <class Driver>
  static CUresult run(Driver target, CUdevice device, CUmemoryPool pool) {
    const CUresult result = target(device, pool);
    return result == CUDA_SUCCESS ? record_chosen_pool(pool, device) : result;
  }

  template <class Driver>
  static CUresult run(Driver target, CUmemLocation* location, CUmemAllocationType type, CUmemoryPool pool) {
    const CUresult result = target(location, type, pool);
    return result == CUDA_SUCCESS ? record_chosen_pool(pool, device_in(location, type)) : result;
  }
};

}  // namespace unstick::intercept
