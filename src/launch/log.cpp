#include "launch/log.hpp"

#include <algorithm>
#include <cstdlib>
#include <functional>
#include <string_view>

#include "report/render.hpp"

namespace unstick::launch {
namespace {

using state::Launch;

/// The arrays' own comparison is a call to memcmp.
bool is_same(const std::array<unsigned, 3>& one, const std::array<unsigned, 3>& other) {
  return one[0] == other[0] && one[1] == other[1] && one[2] == other[2];
}

bool is_repeat(const Launch& one, const Launch& other) {
  return one.kernel == other.kernel && is_same(one.grid, other.grid) && is_same(one.block, other.block) &&
         one.refused == other.refused;
}

bool launches_block() {
  const char* value = std::getenv("CUDA_LAUNCH_BLOCKING");
  return value != nullptr && std::string_view(value) == "1";
}

/// A launch that returns a sticky error is reporting an earlier one's fault, unless launches block.
void keep_likely(std::vector<Launch>& launches) {
  const bool keep_refused = launches_block();
  const auto is_likely = [&](const Launch& each) { return each.refused == keep_refused; };
  if (std::any_of(launches.begin(), launches.end(), is_likely))
    std::erase_if(launches, std::not_fn(is_likely));
}

}  // namespace

void log(Timeline& timeline, const Launch& launch) {
  const std::lock_guard lock(timeline.mutex);
  std::vector<Launch>& ring = timeline.launches;
  if (!ring.empty()) {
    Launch& last = ring[(timeline.launches_logged - 1) % log_length];
    if (is_repeat(last, launch)) {
      last.count = last.stamp < state::finished_before(timeline) ? 1 : last.count + 1;
      last.stamp = std::max(last.stamp, launch.stamp);
      return;
    }
  }
  const size_t slot = timeline.launches_logged++ % log_length;
  if (slot == ring.size()) {
    ring.reserve(log_length);
    ring.push_back(launch);
  } else {
    timeline.unlogged.raise(ring[slot].stamp);
    ring[slot] = launch;
  }
}

void blame(const std::vector<std::shared_ptr<Timeline>>& timelines, report::Event& event) {
  std::vector<Launch> unfinished;
  for (const auto& timeline : timelines) {
    const Tick finished = std::max<Tick>(state::finished_before(*timeline), 1);
    if (timeline->unlogged.get() >= finished) event.suspects_complete = false;
    const std::lock_guard lock(timeline->mutex);
    const std::vector<Launch>& ring = timeline->launches;
    for (size_t i = timeline->launches_logged - ring.size(); i < timeline->launches_logged; ++i) {
      if (ring[i % log_length].stamp >= finished) unfinished.push_back(ring[i % log_length]);
    }
  }
  keep_likely(unfinished);
  std::stable_sort(unfinished.begin(), unfinished.end(),
                   [](auto& one, auto& other) { return one.stamp < other.stamp; });

  for (const Launch& each : unfinished) {
    event.suspects.push_back({report::demangled(*each.kernel), each.grid, each.block, each.count});
  }
  const auto is_another = [&](const Launch& each) { return each.kernel != unfinished.front().kernel; };
  if (event.suspects_complete && !unfinished.empty() &&
      std::none_of(unfinished.begin(), unfinished.end(), is_another)) {
    event.kernel = event.suspects.front().kernel;
  }
}

}  // namespace unstick::launch
