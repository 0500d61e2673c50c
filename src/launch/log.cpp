#include "launch/log.hpp"

#include <algorithm>
#include <cstdlib>
#include <string_view>

namespace unstick::launch {
namespace {

using state::Launch;

/// The arrays' own comparison is a call to memcmp.
bool is_same(const std::array<unsigned, 3>& one, const std::array<unsigned, 3>& other) {
  return one[0] == other[0] && one[1] == other[1] && one[2] == other[2];
}

bool is_repeat(const Launch& one, const Launch& other) {
  return one.kernel == other.kernel && one.graph == other.graph && is_same(one.grid, other.grid) &&
         is_same(one.block, other.block) && one.refused == other.refused;
}

void count(Timeline& timeline, const Launch& launch) {
  state::Trail& trail = *timeline.trail;
  if (!trail.log.empty() && is_repeat(trail.log.back(), launch)) {
    Launch& last = trail.log.back();
    last.count = last.stamp < state::finished_before(timeline) ? 1 : last.count + 1;
    last.stamp = std::max(last.stamp, launch.stamp);
    return;
  }
  if (trail.log.size() == log_length) {
    timeline.unlogged.raise(trail.log.front().stamp);
    trail.log.pop_front();
  }
  trail.log.push_back(launch);
  ++trail.entries;
}

}  // namespace

void log(Timeline& timeline, const state::Footprint& footprint) {
  state::Trail& trail = *timeline.trail;
  const std::lock_guard lock(trail.mutex);
  count(timeline, footprint.launch);
  if (footprint.pointers.count == 0) return;
  if (trail.latest.size() == footprints_kept) trail.latest.pop_front();
  trail.latest.push_back(footprint);
  trail.latest.back().entry = trail.entries;
}

bool launches_block() {
  static const bool is_set = [] {
    const char* value = std::getenv("CUDA_LAUNCH_BLOCKING");
    return value != nullptr && std::string_view(value) == "1";
  }();
  return is_set;
}

}  // namespace unstick::launch
