#pragma once

#include <deque>

#include "objects/core/thread.hpp"
#include "objects/memory/pool_memory.hpp"
#include "support/mutex.hpp"

namespace unstick::objects {

/// A pool for stream-ordered allocation. The driver's memory of this kind can't keep its address in another
/// instance, so the memory is unstick's (see `PoolMemory`). The driver's pool only checks and holds settings.
///
/// A free on a stream records an event there. The same stream may reuse the block at once, and other streams
/// once that event has finished. A successful wait releases idle memory beyond the pool's threshold. Whatever
/// can fail throws `driver::Failure`.
class Pool final : public Object<CUmemoryPool>, public std::enable_shared_from_this<Pool> {
 public:
  /// Takes on a pool that the driver has just made, unless the pool is of a kind that can't be carried.
  static Pool* adopt(CUmemoryPool driver_side, const CUmemPoolProps& properties);

  /// Each is null where the driver's own pool is in use.
  static Pool* default_of(CUdevice device);
  static std::shared_ptr<Pool> current_of(CUdevice device);
  static void set_current(CUdevice device, AppHandle<CUmemoryPool> pool);
  /// Returns the devices that had `pool` as their current pool.
  static std::vector<CUdevice> unset_current(AppHandle<CUmemoryPool> pool);

  Pool(CUmemoryPool driver_side, const CUmemPoolProps& properties, bool is_default,
       const CUmemAllocationProp& memory);

  CUdevice device() const { return properties_.location.id; }
  bool is_default() const { return is_default_; }

  uint64_t allocate(size_t size, Stream& stream);

  /// Before a free that names no stream: the block's last owner may still be using it on the stream of the
  /// allocation.
  void wait_until_allocated(uint64_t start);

  /// With no stream, the block is free at once.
  void free(Range allocation, Stream* stream);

  /// The program has destroyed the pool, which lives on until its allocations are freed.
  void mark_destroyed();

  void trim(size_t least);
  void set_access(CUdevice peer, CUmemAccess_flags flags);
  void record_attribute(CUmemPool_attribute attribute, uint64_t value);

  /// Nothing for an attribute that is the driver's to answer.
  std::optional<uint64_t> usage(CUmemPool_attribute attribute);

  /// As in the driver, a wait releases what is beyond each pool's threshold.
  static void after_good_wait() {
    if (any_to_release_.load(std::memory_order_relaxed)) release_all(false);
  }

  /// False if there was nothing to release.
  static bool release_all(bool despite_threshold);

  /// The work of `context` has ended, or of all contexts if it is null.
  static void forget_work(const Context* context);

  Settings<CUmemoryPool> settings;

 private:
  /// One stream's frees that may be pending, with an event recorded behind each.
  struct Queue {
    const Context* context = nullptr;
    std::shared_ptr<PoolMemory::Progress> progress = std::make_shared<PoolMemory::Progress>();
    std::deque<CUevent> ends;
  };

  CUmemoryPool rebuild() override;
  size_t reserved();
  const PoolMemory::Progress* progress_of(Stream& stream) const;
  CUevent record_end(Stream& stream);
  void collect(Queue& queue, bool waits);
  void collect(bool waits);

  static inline std::atomic<bool> any_to_release_ = false;

  const CUmemPoolProps properties_;
  const bool is_default_;
  std::atomic<uint64_t> threshold_ = 0;

  Mutex<LockKind::pool> mutex_;  // For what follows.
  std::unordered_map<uint64_t, PoolMemory::Free> allocated_behind_;
  PoolMemory memory_;
  std::map<std::shared_ptr<Timeline>, Queue> freed_;
  std::multimap<const Context*, CUevent> idle_events_;
  uint64_t frees_ = 0;
  uint64_t used_ = 0;
  uint64_t most_used_ = 0;
  uint64_t most_reserved_ = 0;
};

}  // namespace unstick::objects
