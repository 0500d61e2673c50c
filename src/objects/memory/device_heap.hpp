#pragma once

#include <memory>

#include "objects/memory/arena.hpp"
#include "objects/memory/device_pages.hpp"
#include "objects/memory/heap.hpp"

namespace unstick::objects {

/// A heap of one device's memory, of the kind that can pass from one instance to the next.
/// Whatever can fail throws `driver::Failure`.
class DeviceHeap final : public Heap {
 public:
  struct Ground {
    Arena* arena;
    size_t margin;  ///< Left unmapped on each side of each slab.
  };

  /// Null if the device has no such memory. Sizes below its page size are raised to that.
  static std::unique_ptr<DeviceHeap> make(CUdevice device, Sizes sizes, Ground ground = {&Arena::own(), 0});

  DeviceHeap(const CUmemAllocationProp& properties, Sizes sizes, Ground ground);
  ~DeviceHeap() override;

  /// For all the heap's memory, present and future.
  void set_access(CUdevice peer, CUmemAccess_flags flags);

 private:
  uint64_t acquire(size_t size) override;
  void release(uint64_t start) override;
  void hide(uint64_t start) override;
  void show(uint64_t start) override;
  bool is_crowded() override;

  const Ground ground_;
  DevicePages pages_;
  std::map<uint64_t, std::shared_ptr<Physical>> memory_;  // Of each slab, mapped or not.
};

}  // namespace unstick::objects
