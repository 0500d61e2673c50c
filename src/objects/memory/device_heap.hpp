#pragma once

#include <memory>

#include "objects/memory/arena.hpp"
#include "objects/memory/device_pages.hpp"
#include "objects/memory/guards.hpp"
#include "objects/memory/heap.hpp"

namespace unstick::objects {

/// A heap of one device's memory, of the kind that can pass from one instance to the next.
/// Whatever can fail throws `driver::Failure`.
class DeviceHeap final : public Heap {
 public:
  struct Ground {
    Arena* arena;
    size_t margin;                  ///< Left unmapped on each side of each slab.
    Context* guarded_in = nullptr;  ///< With this, slabs have its guards, and margins that suit their size.
  };

  /// Null if the device has no such memory. Sizes below its page size are raised to that.
  static std::unique_ptr<DeviceHeap> make(CUdevice device, Sizes sizes, Ground ground);

  DeviceHeap(const CUmemAllocationProp& properties, Sizes sizes, Ground ground);
  ~DeviceHeap() override;

  /// For all the heap's memory, present and future.
  void set_access(CUdevice peer, CUmemAccess_flags flags);

 private:
  struct Memory {
    std::shared_ptr<Physical> physical;
    Range plot;  ///< The slab's addresses, with its guards and margins.
    size_t guard_size;
  };

  Range take_plot(size_t size) const;
  uint64_t acquire(size_t size) override;
  void release(uint64_t start) override;
  void hide(uint64_t start) override;
  void show(uint64_t start) override;
  bool is_crowded() override;

  const Ground ground_;
  DevicePages pages_;
  std::map<uint64_t, Memory> memory_;  // Of each slab, mapped or not.
};

}  // namespace unstick::objects
