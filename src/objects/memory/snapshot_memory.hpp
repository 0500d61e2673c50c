#pragma once

#include "objects/core/budget.hpp"
#include "objects/memory/heap.hpp"

/// Device memory for saved copies, where a kernel's stray writes are unlikely to land: terabytes from the
/// program's buffers, and with nothing mapped beside it.
namespace unstick::objects::snapshot_memory {

/// A block counts towards the memory limit. Make and destroy it inside a `CallScope`. The constructor throws
/// `driver::Failure`.
class Block {
 public:
  Block(CUdevice device, size_t size);
  Block(const Block&) = delete;
  Block& operator=(const Block&) = delete;
  ~Block();

  uint64_t start() const { return range_.start; }

 private:
  const budget::Charge charge_;
  Heap& heap_;
  const Range range_;
};

/// Gives back what was kept for reuse. False if there was nothing.
bool trim();

/// The same, but does nothing and returns false until the memory has been kept for a few seconds.
bool trim_if_due();

}  // namespace unstick::objects::snapshot_memory
