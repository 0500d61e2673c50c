#pragma once

#include <map>

#include "objects/core/budget.hpp"
#include "support/free_ranges.hpp"
#include "support/mutex.hpp"

namespace unstick::objects {

/// Memory from the driver's own allocator ends with its instance. So unstick serves `cuMemAlloc` and pinned
/// allocations from heaps, whose memory can pass to the next instance and keep its addresses there.
///
/// A heap gets memory in slabs, from a subclass. Small allocations share slabs, and each large one has a slab
/// of its own, as in the driver. A device slab costs a file descriptor, so large allocations share slabs too
/// once descriptors run short. A write to freed memory in a shared slab doesn't fault.
class Heap {
 public:
  static constexpr size_t alignment = budget::unit;

  struct Sizes {
    size_t page;  ///< Every slab is a multiple of this.
    size_t shared_slab = page;
    size_t kept_idle = 0;     ///< So many bytes of empty slabs wait to be used again.
    size_t unit = alignment;  ///< Every allocation is a multiple of this, and aligned to it.
    bool hides_idle = false;  ///< The empty slab of a large allocation is hidden while idle.
  };

  Heap(const Heap&) = delete;
  Heap& operator=(const Heap&) = delete;
  virtual ~Heap() = default;

  /// Throws `driver::Failure`.
  uint64_t allocate(size_t size);
  void free(Range allocation);

  /// Releases the empty slabs. False if there were none.
  bool trim();

 protected:
  explicit Heap(Sizes sizes) : sizes_(sizes) {}

  Mutex<LockKind::heap> mutex_;  // Held for the calls below.

 private:
  virtual uint64_t acquire(size_t size) = 0;
  virtual void release(uint64_t start) = 0;

  /// A hidden slab keeps its memory and its addresses, but an access to it faults.
  virtual void hide(uint64_t) {}
  virtual void show(uint64_t) {}

  /// In a crowded heap large allocations share slabs too, and slabs grow with the heap so that they stay few.
  virtual bool is_crowded() { return false; }

  struct Slab {
    Range range;
    bool is_shared = false;
  };

  struct Idle {
    uint64_t start;
    bool is_hidden;
  };

  Range new_slab(size_t least);
  Range wake(size_t size, Idle slab);
  void release_largest_idle();

  const Sizes sizes_;
  std::map<uint64_t, Slab> slabs_;  // The slabs in use.
  std::multimap<size_t, Idle> idle_;
  FreeRanges free_;
  size_t reserved_ = 0;
  size_t idle_bytes_ = 0;
  bool has_been_crowded_ = false;
};

}  // namespace unstick::objects
