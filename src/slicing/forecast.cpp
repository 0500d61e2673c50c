#include "slicing/forecast.hpp"

#include <algorithm>
#include <utility>

namespace unstick::slicing {
namespace {

constexpr size_t most_samples = 8;

std::atomic<unsigned> timeouts = 0;

/// The caller holds `timings.mutex`.
void drop_distrusted(objects::Timings& timings) {
  if (const unsigned now = timeouts; std::exchange(timings.timeouts, now) != now) timings.samples.clear();
}

/// The most by which any size is greater in `one`; at least 1.
float growth(const objects::Sizes& one, const objects::Sizes& other) {
  float most = 1;
  for (size_t i = 0; i < one.size(); ++i)
    most = std::max(most, std::max(one[i], 1.0F) / std::max(other[i], 1.0F));
  return most;
}

}  // namespace

std::optional<objects::Duration> forecast(objects::Timings& timings, const objects::Sizes& sizes) {
  const std::lock_guard lock(timings.mutex);
  drop_distrusted(timings);
  std::optional<objects::Duration> found;
  float least_distance = 0;
  for (const objects::Timings::Sample& each : timings.samples) {
    const float grown = growth(sizes, each.sizes);
    const float distance = grown * growth(each.sizes, sizes);
    if (found && distance > least_distance) continue;
    least_distance = distance;
    found = each.wave * grown;
  }
  return found;
}

void distrust_forecasts() { ++timeouts; }

void learn(objects::Timings& timings, const objects::Sizes& sizes, objects::Duration wave) {
  const std::lock_guard lock(timings.mutex);
  drop_distrusted(timings);
  // A loop of short launches must not push out the one that was long.
  std::erase_if(timings.samples, [&](const objects::Timings::Sample& each) {
    return growth(sizes, each.sizes) * growth(each.sizes, sizes) < 1.25F;
  });
  if (timings.samples.size() == most_samples) timings.samples.erase(timings.samples.begin());
  timings.samples.push_back({sizes, wave});
}

}  // namespace unstick::slicing
