#pragma once

#include <map>
#include <set>

#include "objects/core/timeline.hpp"

/// Finds the work that a fault has taken, and has it marked. No other thread may be inside the driver.
namespace unstick::recovery {

class Losses {
 public:
  /// Before the switch, once the healthy contexts have finished their work.
  Losses();

  const std::vector<std::shared_ptr<objects::Timeline>>& streams() const { return streams_; }

  /// After the switch.
  void mark(CUresult error) const;

 private:
  std::vector<std::shared_ptr<objects::Timeline>> streams_;
  std::map<const objects::Timeline*, size_t> xla_operations_;  // How many are unfinished.
  std::set<uint64_t> silent_tickets_;  // Of XLA's host functions that can't report an error.
};

}  // namespace unstick::recovery
