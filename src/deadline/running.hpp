#pragma once

#include "driver/api.hpp"
#include "objects/core/launch_log.hpp"

namespace unstick::deadline {

/// The launch that one stream has come to, and is free to run.
struct Running {
  const objects::LaunchLog* log = nullptr;
  CUdevice device = 0;
  int priority = 0;
  bool may_fill_gpu = false;
  objects::LaunchRecord entry = {};
  size_t queued_behind = 0;
};

}  // namespace unstick::deadline
