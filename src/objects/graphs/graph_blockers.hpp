#pragma once

#include <map>
#include <memory>

#include "objects/core/recovery_blocker.hpp"

namespace unstick::objects {

/// What one graph, node or executable is known to have that can't be carried. All are counted together, so
/// that they can be listed at any time with no call to the driver.
class GraphBlockers {
 public:
  static constexpr const char* semaphore = "a graph with a node for an external semaphore";
  static constexpr const char* device_updatable = "a graph with a node that the device can update";

  /// The blockers of all live objects. Any thread may ask.
  static RecoveryBlockers all();

  void add(const std::string& what);
  void add(const GraphBlockers& others) { counted_.insert(others.counted_.begin(), others.counted_.end()); }

  bool empty() const { return counted_.empty(); }
  std::vector<std::string> list() const;

 private:
  std::map<std::string, std::shared_ptr<void>> counted_;
};

}  // namespace unstick::objects
