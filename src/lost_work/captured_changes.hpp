#pragma once

#include "driver/python_frames.hpp"
#include "lost_work/targets.hpp"

namespace unstick::lost_work {

/// The changes to older tensors that have been captured, in any graph. Its owner has the lock for it.
class CapturedChanges {
 public:
  struct Change {
    Target target;
    const std::string* kernel = nullptr;
    uint64_t thread = 0;  ///< That first captured it, and when.
    objects::Tick time = 0;
    std::vector<driver::python_frames::Level> stack = {};  ///< Empty for a foreign kernel.
  };

  /// By the calling thread, which has that number.
  void add(const Targets& targets, uint64_t thread);

  void forget(uint64_t thread, objects::Tick since);
  void forget_freed(TargetFinder& finder);

  void for_each(FunctionRef<void(const Change&)> visit) const;

 private:
  std::map<std::tuple<uint64_t, const std::string*, unsigned>, Change> all_;
};

}  // namespace unstick::lost_work
