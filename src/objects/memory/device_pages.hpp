#pragma once

#include <map>
#include <optional>
#include <vector>

#include "objects/memory/physical.hpp"
#include "support/free_ranges.hpp"

namespace unstick::objects {

/// One allocator's mappings of a device's memory, of the kind that can pass from one instance to the next.
/// The allocator does the locking. Whatever can fail throws `driver::Failure`.
class DevicePages {
 public:
  /// What the memory must be fit for, if the device offers it.
  struct Uses {
    bool rdma = false;
    bool decompression = false;
  };

  /// Nothing if the device has no such memory.
  static std::optional<CUmemAllocationProp> properties_for(CUdevice device, Uses uses);
  static size_t page_size(const CUmemAllocationProp& properties);

  explicit DevicePages(const CUmemAllocationProp& properties);
  DevicePages(const DevicePages&) = delete;
  DevicePages& operator=(const DevicePages&) = delete;
  ~DevicePages();

  std::shared_ptr<Physical> create(size_t size) const { return Physical::create(size, properties_); }
  void map(uint64_t start, const std::shared_ptr<Physical>& physical);

  /// Does nothing if no mapping starts there.
  void unmap(uint64_t start);

  /// For all the mappings, present and future.
  void set_access(CUdevice peer, CUmemAccess_flags flags);

 private:
  const CUmemAllocationProp properties_;
  std::map<uint64_t, size_t> mapped_;
  std::vector<CUmemAccessDesc> access_;  // The device's own comes first.
};

}  // namespace unstick::objects
