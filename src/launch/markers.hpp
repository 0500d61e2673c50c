#pragma once

#include "state/stream.hpp"

/// The words of pinned memory to which traced streams write. They can be read with no call to the driver,
/// whatever has become of it.
namespace unstick::launch::markers {

/// Whether the marker's context and instance are still those in use.
inline bool is_current(const state::Marker& marker) {
  return marker.word && marker.generation == driver::generation() &&
         marker.lifetime == marker.context->lifetime();
}

/// Marks wrap around.
inline bool has_come_to(const state::Marker& marker, uint32_t mark) {
  return static_cast<int32_t>(marker.word->load(std::memory_order_acquire) - mark) >= 0;
}

/// Gives a stream's trail a current marker, and clears it. Needs its turn. Throws `driver::Failure`.
void renew(state::Stream& stream);

/// Every trail that has a marker.
std::vector<std::shared_ptr<state::Trail>> all_trails();

}  // namespace unstick::launch::markers
