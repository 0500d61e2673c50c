#include "diagnose/log.hpp"

#include <algorithm>
#include <cstdlib>
#include <string_view>

namespace unstick::diagnose {
namespace {

using objects::Launch;

/// The arrays' own comparison is a call to memcmp.
bool is_same(const std::array<unsigned, 3>& one, const std::array<unsigned, 3>& other) {
  return one[0] == other[0] && one[1] == other[1] && one[2] == other[2];
}

bool is_repeat(const Launch& one, const Launch& other) {
  return one.kernel == other.kernel && one.graph == other.graph && is_same(one.grid, other.grid) &&
         is_same(one.block, other.block) && one.met_fault == other.met_fault;
}

void count(Timeline& timeline, const Launch& launch) {
  objects::LaunchLog& log = *timeline.log;
  if (!log.launches.empty() && is_repeat(log.launches.back(), launch)) {
    Launch& last = log.launches.back();
    last.count = last.stamp < objects::finished_before(timeline) ? 1 : last.count + 1;
    last.stamp = std::max(last.stamp, launch.stamp);
    return;
  }
  if (log.launches.size() == log_length) {
    timeline.unlogged.raise(log.launches.front().stamp);
    log.launches.pop_front();
  }
  log.launches.push_back(launch);
  ++log.entries;
}

}  // namespace

void log(Timeline& timeline, const objects::LaunchRecord& entry) {
  objects::LaunchLog& log = *timeline.log;
  const std::lock_guard lock(log.mutex);
  count(timeline, entry.launch);
  if (entry.pointers.count == 0) return;
  if (log.latest.size() == entries_kept) log.latest.pop_front();
  log.latest.push_back(entry);
  log.latest.back().log_index = log.entries;
}

bool launches_block() {
  static const bool is_set = [] {
    const char* value = std::getenv("CUDA_LAUNCH_BLOCKING");
    return value != nullptr && std::string_view(value) == "1";
  }();
  return is_set;
}

}  // namespace unstick::diagnose
