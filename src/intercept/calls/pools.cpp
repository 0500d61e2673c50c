#include "intercept/calls/pools.hpp"

#include "driver/python_calls.hpp"
#include "intercept/calls/memory_nodes.hpp"
#include "intercept/work.hpp"
#include "options/settings.hpp"
#include "recovery/lost_tensors.hpp"
#include "support/bytes.hpp"

namespace unstick::intercept {
namespace {

using objects::Pool;

/// For a pool of the driver's own, which doesn't say where its memory is until it has given some.
objects::budget::Charge charge_or_free(CUdeviceptr& start, size_t size, objects::Stream& stream) {
  unsigned type = 0;
  if (!options::settings().memory_limit ||
      DRIVER(cuPointerGetAttribute)(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, start) != CUDA_SUCCESS ||
      type != CU_MEMORYTYPE_DEVICE) {
    return nullptr;
  }
  try {
    return objects::budget::charge(stream.context().device(), size);
  } catch (const driver::Failure&) {
    DRIVER(cuMemFreeAsync)(std::exchange(start, 0), stream.driver_handle());
    throw;
  }
}

/// In a capture the allocation becomes a node of the graph, whose memory is not the pool's.
CUresult allocate(Site& site, CUdeviceptr* start, size_t size, objects::Stream* stream, Pool* pool,
                  FunctionRef<CUresult()> in_driver) {
  site.request = {size, false, pool != nullptr ? pool->device() : -1};
  const bool is_captured = stream != nullptr && is_capturing(*stream);
  if (is_captured && start != nullptr && size != 0 && pool != nullptr &&
      capture_allocation(*stream, *pool, size, *start))
    return CUDA_SUCCESS;
  if (start == nullptr || size == 0 || stream == nullptr || pool == nullptr || is_captured) {
    const CUresult result = in_driver();
    if (result != CUDA_SUCCESS || *start == 0) return result;
    objects::uncarried::hold(
        is_captured ? Kind::graph_memory : Kind::stream_ordered, *start, site.symbol.name(),
        is_captured || stream == nullptr ? nullptr : charge_or_free(*start, size, *stream));
    return result;
  }
  if (const CUresult health = driver::probe(); driver::is_sticky(health)) return health;
  // These calls are many, so only a Python program is asked who makes them.
  const bool is_block = driver::python_calls::is_running() && recovery::lost_tensors::before_allocation();
  *start = pool->allocate(size, *stream);
  if (is_block) lost_work::blocks::record_allocation({*start, size});
  return CUDA_SUCCESS;
}

}  // namespace

CUresult allocate_in_stream(Target<CUdeviceptr*, size_t, CUstream> target, CUdeviceptr* start, size_t size,
                            CUstream stream) {
  objects::Stream* known = objects::find_stream({stream}, target.site.per_thread);
  const std::shared_ptr<Pool> pool = known != nullptr ? Pool::current_of(known->context().device()) : nullptr;
  return allocate(target.site, start, size, known, pool.get(), [&] { return target(start, size, stream); });
}

CUresult allocate_from_pool(Target<CUdeviceptr*, size_t, CUmemoryPool, CUstream> target, CUdeviceptr* start,
                            size_t size, CUmemoryPool pool, CUstream stream) {
  return allocate(target.site, start, size, objects::find_stream({stream}, target.site.per_thread),
                  registry<Pool>().find({pool}), [&] { return target(start, size, pool, stream); });
}

CUresult create_pool(Target<CUmemoryPool*, const CUmemPoolProps*> target, CUmemoryPool* pool,
                     const CUmemPoolProps* properties) {
  const CUresult result = target.raw(pool, properties);
  if (result != CUDA_SUCCESS) return result;
  if (const Pool* adopted = Pool::adopt(*pool, *properties)) {
    *pool = adopted->app_handle().value;
  } else {
    objects::uncarried::hold(Kind::pool, address_of(*pool), target.site.symbol.name());
  }
  return result;
}

CUresult destroy_pool(Target<CUmemoryPool> target, CUmemoryPool pool) {
  const Pool* known = registry<Pool>().find({pool});
  // First, since another thread's new pool may have the value as soon as it is free.
  const std::vector<CUdevice> devices = Pool::unset_current({pool});
  const CUresult result = known == nullptr || known->is_default()
                              ? Releases<Kind::pool>::run(target, pool)
                              : registry<Pool>().destroy(
                                    {pool}, [&](CUmemoryPool driver_side) { return target.raw(driver_side); },
                                    [](Pool& gone) { gone.mark_destroyed(); });
  if (result == CUDA_SUCCESS) return result;
  for (const CUdevice each : devices) Pool::set_current(each, {pool});
  return result;
}

CUresult trim_pool(Target<CUmemoryPool, size_t> target, CUmemoryPool pool, size_t least) {
  const CUresult result = target(pool, least);
  if (Pool* known = registry<Pool>().find({pool}); known != nullptr && result == CUDA_SUCCESS)
    known->trim(least);
  return result;
}

CUresult set_pool_attribute(PoolAttribute target, CUmemoryPool pool, CUmemPool_attribute attribute,
                            void* value) {
  const CUresult result = target(pool, attribute, value);
  Pool* known = registry<Pool>().find({pool});
  if (result != CUDA_SUCCESS || known == nullptr) return result;
  const uint64_t kept = attribute < CU_MEMPOOL_ATTR_RELEASE_THRESHOLD ? load_unaligned<unsigned>(value)
                                                                      : load_unaligned<uint64_t>(value);
  known->record_attribute(attribute, kept);
  known->settings.remember({&target.site.symbol, attribute},
                           [attribute, kept = kept](CUmemoryPool successor) mutable {
                             DRIVER(cuMemPoolSetAttribute).or_throw(successor, attribute, &kept);
                           });
  return result;
}

CUresult get_pool_attribute(PoolAttribute target, CUmemoryPool pool, CUmemPool_attribute attribute,
                            void* value) {
  const CUresult result = target(pool, attribute, value);
  Pool* known = registry<Pool>().find({pool});
  if (result != CUDA_SUCCESS || known == nullptr) return result;
  if (const std::optional<uint64_t> usage = known->usage(attribute))
    *static_cast<cuuint64_t*>(value) = *usage;
  return result;
}

CUresult set_pool_access(Target<CUmemoryPool, const CUmemAccessDesc*, size_t> target, CUmemoryPool pool,
                         const CUmemAccessDesc* access, size_t count) {
  const CUresult result = target(pool, access, count);
  Pool* known = registry<Pool>().find({pool});
  if (result != CUDA_SUCCESS || known == nullptr) return result;
  for (const CUmemAccessDesc& each : std::span(access, count)) {
    known->set_access(each.location.id, each.flags);
    known->settings.remember(
        {&target.site.symbol, static_cast<uint64_t>(each.location.id)},
        [each](CUmemoryPool successor) { DRIVER(cuMemPoolSetAccess).or_throw(successor, &each, 1); });
  }
  return result;
}

std::optional<CUdevice> device_in(const CUmemLocation* location, CUmemAllocationType type) {
  const bool is_ordinary =
      location->type == CU_MEM_LOCATION_TYPE_DEVICE && type == CU_MEM_ALLOCATION_TYPE_PINNED;
  return is_ordinary ? std::optional(location->id) : std::nullopt;
}

CUresult record_found_pool(const Site& site, CUmemoryPool& pool, std::optional<CUdevice> device,
                           bool is_default) {
  const Pool* own = !device      ? nullptr
                    : is_default ? Pool::default_of(*device)
                                 : Pool::current_of(*device).get();
  if (own != nullptr) {
    pool = own->app_handle().value;
  } else {
    objects::uncarried::taint(Kind::pool, site.symbol.name());
  }
  return CUDA_SUCCESS;
}

CUresult record_chosen_pool(CUmemoryPool pool, std::optional<CUdevice> device) {
  if (device) Pool::set_current(*device, {pool});
  return CUDA_SUCCESS;
}

}  // namespace unstick::intercept
