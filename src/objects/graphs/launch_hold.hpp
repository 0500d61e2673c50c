#pragma once

#include <memory>
#include <vector>

#include "driver/api.hpp"

namespace unstick::objects {

using Owned = std::vector<std::shared_ptr<void>>;

/// An executable graph that is made or updated from a graph during the life of this object keeps `owned`
/// alive: until the executable is updated again or destroyed, and its launches have finished. Only the driver
/// knows when that is, and says so by ending a user object. The graph itself keeps nothing.
class LaunchHold {
 public:
  /// Makes no call if `owned` is empty. Throws `driver::Failure`.
  LaunchHold(CUgraph driver_side, Owned owned);
  LaunchHold(const LaunchHold&) = delete;
  LaunchHold& operator=(const LaunchHold&) = delete;
  ~LaunchHold();

  /// Takes all that the current instance still holds, which it may never give up.
  static std::shared_ptr<void> evict();

 private:
  CUgraph graph_;
  CUuserObject object_ = nullptr;
};

}  // namespace unstick::objects
