#pragma once

#include "driver/api.hpp"
#include "state/trail.hpp"

namespace unstick::launch {

/// The launch that one stream has come to, and is free to run.
struct Running {
  const state::Trail* trail = nullptr;
  CUdevice device = 0;
  int priority = 0;
  bool may_fill_gpu = false;
  state::Footprint footprint = {};
  size_t queued_behind = 0;
};

}  // namespace unstick::launch
