#include "objects/memory/pool.hpp"

#include "objects/memory/allocations.hpp"
#include "support/bytes.hpp"
#include "support/mutex.hpp"

namespace unstick::objects {
namespace {

struct Pools {
  Mutex<LockKind::pools> mutex;
  std::map<CUdevice, std::shared_ptr<Pool>> defaults;
  std::map<CUdevice, CUmemoryPool> current;
  std::vector<std::shared_ptr<Pool>> all;  // Destroyed ones too, while they hold memory.

  std::shared_ptr<Pool> make(CUmemoryPool driver_side, const CUmemPoolProps& properties, bool is_default) {
    const auto memory =
        DevicePages::properties_for(properties.location.id, {.decompression = properties.usage != 0});
    if (!memory) return nullptr;
    auto pool = std::make_shared<Pool>(driver_side, properties, is_default, *memory);
    registry<Pool>().add(pool);
    return all.emplace_back(std::move(pool));
  }

  std::vector<std::shared_ptr<Pool>> list() {
    const std::lock_guard lock(mutex);
    return all;
  }
};

size_t limit_of(const CUmemPoolProps& properties) {
  const size_t limit = round_up(properties.maxSize, PoolMemory::step);
  return limit != 0 ? limit : ~size_t{0};
}

}  // namespace

Pool::Pool(CUmemoryPool driver_side, const CUmemPoolProps& properties, bool is_default,
           const CUmemAllocationProp& memory)
    : Object(driver_side),
      properties_(properties),
      is_default_(is_default),
      memory_(memory, budget::cap_total(limit_of(properties))) {}

Pool* Pool::adopt(CUmemoryPool driver_side, const CUmemPoolProps& properties) {
  const bool is_ordinary = properties.allocType == CU_MEM_ALLOCATION_TYPE_PINNED &&
                           properties.handleTypes == CU_MEM_HANDLE_TYPE_NONE &&
                           properties.location.type == CU_MEM_LOCATION_TYPE_DEVICE &&
                           (properties.usage & ~CU_MEM_POOL_CREATE_USAGE_HW_DECOMPRESS) == 0;
  auto& pools = immortal<Pools>();
  const std::lock_guard lock(pools.mutex);
  return is_ordinary ? pools.make(driver_side, properties, false).get() : nullptr;
}

Pool* Pool::default_of(CUdevice device) {
  auto& pools = immortal<Pools>();
  const std::lock_guard lock(pools.mutex);
  if (const auto known = pools.defaults.find(device); known != pools.defaults.end())
    return known->second.get();
  CUmemoryPool driver_side = nullptr;
  DRIVER(cuDeviceGetDefaultMemPool).or_throw(&driver_side, device);
  CUmemPoolProps properties{};
  properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, device};
  return pools.defaults.emplace(device, pools.make(driver_side, properties, true)).first->second.get();
}

std::shared_ptr<Pool> Pool::current_of(CUdevice device) {
  default_of(device);
  auto& pools = immortal<Pools>();
  const std::lock_guard lock(pools.mutex);
  const auto chosen = pools.current.find(device);
  return chosen != pools.current.end() ? registry<Pool>().share({chosen->second}) : pools.defaults.at(device);
}

void Pool::set_current(CUdevice device, AppHandle<CUmemoryPool> pool) {
  auto& pools = immortal<Pools>();
  const std::lock_guard lock(pools.mutex);
  pools.current[device] = pool.value;
}

std::vector<CUdevice> Pool::unset_current(AppHandle<CUmemoryPool> pool) {
  auto& pools = immortal<Pools>();
  const std::lock_guard lock(pools.mutex);
  std::vector<CUdevice> devices;
  for (const auto& [device, chosen] : pools.current) {
    if (chosen == pool.value) devices.push_back(device);
  }
  for (const CUdevice each : devices) pools.current.erase(each);
  return devices;
}

void Pool::mark_destroyed() {
  threshold_ = 0;
  any_to_release_ = true;
}

CUmemoryPool Pool::rebuild() {
  CUmemoryPool made = nullptr;
  if (is_default_) {
    DRIVER(cuDeviceGetDefaultMemPool).or_throw(&made, device());
  } else {
    DRIVER(cuMemPoolCreate).or_throw(&made, &properties_);
  }
  settings.replay(made);
  return made;
}

uint64_t Pool::allocate(size_t size, Stream& stream) {
  const std::lock_guard lock(mutex_);
  const size_t limit = limit_of(properties_);
  const size_t padded = round_up(size, Heap::alignment);
  if (padded < size || size > limit || used_ > limit - size)
    throw driver::Failure(CUDA_ERROR_OUT_OF_MEMORY, "the pool is full");
  budget::Charge charge = budget::charge(device(), size);
  std::optional<uint64_t> start = memory_.reuse(padded, progress_of(stream));
  for (bool waits = false; !start; waits = true) {
    collect(waits);
    try {
      start = memory_.allocate(padded, progress_of(stream));
    } catch (const driver::Failure& failure) {
      if (waits || failure.code() != CUDA_ERROR_OUT_OF_MEMORY) throw;
    }
  }
  // Whatever its threshold, a pool keeps no idle memory past the limit.
  if (charge && budget::cap_total(memory_.reserved()) < memory_.reserved()) memory_.trim(0);
  allocations::add({.range = {*start, size},
                    .pool = shared_from_this(),
                    .pool_device = device(),
                    .charge = std::move(charge)});
  if (const auto queue = freed_.find(stream.timeline()); queue != freed_.end())
    allocated_behind_[*start] = {queue->second.progress, queue->second.progress->queued};
  used_ += size;
  most_used_ = std::max(most_used_, used_);
  most_reserved_ = std::max<uint64_t>(most_reserved_, memory_.reserved());
  return *start;
}

const PoolMemory::Progress* Pool::progress_of(Stream& stream) const {
  const auto queue = freed_.find(stream.timeline());
  return queue != freed_.end() ? queue->second.progress.get() : nullptr;
}

CUevent Pool::record_end(Stream& stream) {
  const driver::RelaxedCapture relaxed;
  auto idle = idle_events_.find(&stream.context());
  if (idle == idle_events_.end()) {
    const driver::ScopedContext scope(stream.context().driver_handle());
    CUevent made = nullptr;
    DRIVER(cuEventCreate).or_throw(&made, CU_EVENT_DISABLE_TIMING);
    idle = idle_events_.emplace(&stream.context(), made);
  }
  DRIVER(cuEventRecord).or_throw(idle->second, stream.driver_handle());
  return idle_events_.extract(idle).mapped();
}

void Pool::wait_until_allocated(uint64_t start) {
  const std::lock_guard lock(mutex_);
  const auto behind = allocated_behind_.find(start);
  if (behind == allocated_behind_.end() || !behind->second.is_pending()) return;
  const auto& [progress, number] = behind->second;
  const driver::RelaxedCapture relaxed;
  for (const auto& [stream, queue] : freed_) {
    if (queue.progress == progress)
      DRIVER(cuEventSynchronize).or_throw(queue.ends.at(number - progress->finished - 1));
  }
}

void Pool::free(Range allocation, Stream* stream) {
  // A program that only ever reuses memory gives no other cause to take the events back.
  constexpr uint64_t collected_every = 64;
  const std::lock_guard lock(mutex_);
  PoolMemory::Free when;
  if (stream != nullptr) {
    if (++frees_ % collected_every == 0) collect(false);
    CUevent end = record_end(*stream);
    Queue& queue = freed_[stream->timeline()];
    queue.context = &stream->context();
    queue.ends.push_back(end);
    when = {queue.progress, ++queue.progress->queued};
  }
  if (!allocations::remove(allocation.start))
    throw driver::Failure(CUDA_ERROR_INVALID_VALUE, "it was freed twice");
  allocated_behind_.erase(allocation.start);
  used_ -= allocation.size;
  if (threshold_ < memory_.reserved()) any_to_release_ = true;
  memory_.free({allocation.start, round_up(allocation.size, Heap::alignment)}, when);
}

void Pool::collect(Queue& queue, bool waits) {
  const auto is_finished = [&](CUevent end) {
    return (waits ? DRIVER(cuEventSynchronize) : DRIVER(cuEventQuery))(end) == CUDA_SUCCESS;
  };
  // A stream passes its events in order, so few need be asked.
  const auto first_pending = std::partition_point(queue.ends.begin(), queue.ends.end(), is_finished);
  for (auto each = queue.ends.begin(); each != first_pending; ++each)
    idle_events_.emplace(queue.context, *each);
  queue.progress->finished += first_pending - queue.ends.begin();
  queue.ends.erase(queue.ends.begin(), first_pending);
}

void Pool::collect(bool waits) {
  if (freed_.empty()) return;
  const driver::RelaxedCapture relaxed;
  for (auto each = freed_.begin(); each != freed_.end();) {
    collect(each->second, waits);
    each = each->second.ends.empty() ? freed_.erase(each) : std::next(each);
  }
}

void Pool::trim(size_t least) {
  const std::lock_guard lock(mutex_);
  collect(false);
  memory_.trim(least);
  if (!freed_.empty() && least < memory_.reserved()) any_to_release_ = true;
}

void Pool::set_access(CUdevice peer, CUmemAccess_flags flags) {
  const std::lock_guard lock(mutex_);
  memory_.set_access(peer, flags);
}

size_t Pool::reserved() {
  const std::lock_guard lock(mutex_);
  return memory_.reserved();
}

bool Pool::release_all(bool despite_threshold) {
  any_to_release_ = false;
  auto& pools = immortal<Pools>();
  bool has_released = false;
  for (const auto& pool : pools.list()) {
    const size_t before = pool->reserved();
    pool->trim(despite_threshold ? 0 : pool->threshold_.load());
    has_released |= pool->reserved() < before;
  }
  const std::lock_guard lock(pools.mutex);
  std::erase_if(pools.all, [](const auto& pool) {
    if (pool.use_count() > 1 || pool->reserved() > 0) return false;
    for (const auto& [context, event] : pool->idle_events_) DRIVER(cuEventDestroy_v2)(event);
    return true;
  });
  return has_released;
}

void Pool::forget_work(const Context* context) {
  for (const auto& pool : immortal<Pools>().list()) {
    const std::lock_guard lock(pool->mutex_);
    std::erase_if(pool->idle_events_,
                  [&](const auto& each) { return context == nullptr || each.first == context; });
    std::erase_if(pool->freed_, [&](const auto& each) {
      if (context != nullptr && &each.first->progress != &context->progress) return false;
      each.second.progress->finished = each.second.progress->queued;
      return true;
    });
  }
}

void Pool::record_attribute(CUmemPool_attribute attribute, uint64_t value) {
  const std::lock_guard lock(mutex_);
  if (attribute == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD) threshold_ = value;
  if (attribute == CU_MEMPOOL_ATTR_USED_MEM_HIGH) most_used_ = used_;
  if (attribute == CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH) most_reserved_ = memory_.reserved();
  any_to_release_ = true;
}

std::optional<uint64_t> Pool::usage(CUmemPool_attribute attribute) {
  const std::lock_guard lock(mutex_);
  if (attribute == CU_MEMPOOL_ATTR_USED_MEM_CURRENT) return used_;
  if (attribute == CU_MEMPOOL_ATTR_USED_MEM_HIGH) return most_used_;
  if (attribute == CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT) return memory_.reserved();
  if (attribute == CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH) return most_reserved_;
  return std::nullopt;
}

}  // namespace unstick::objects
