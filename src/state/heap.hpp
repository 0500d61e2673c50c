#pragma once

#include <map>
#include <mutex>

#include "support/free_ranges.hpp"

namespace unstick::state {

/// Lets small allocations share pages, and gives each large one pages of its own, as the driver does.
class Heap {
 public:
  static constexpr size_t alignment = 512;

  Heap(const Heap&) = delete;
  Heap& operator=(const Heap&) = delete;
  virtual ~Heap() = default;

  /// Throws `driver::Failure`.
  uint64_t allocate(size_t size);
  void free(Range allocation);

 protected:
  explicit Heap(size_t page_size) : page_size_(page_size) {}

  std::mutex mutex_;  // Held for the two calls below.

 private:
  virtual uint64_t acquire(size_t size) = 0;
  virtual void release(uint64_t start) = 0;

  struct SharedPage {
    Range range;
  };

  const size_t page_size_;
  std::map<uint64_t, SharedPage> shared_pages_;
  FreeRanges free_;
};

}  // namespace unstick::state
