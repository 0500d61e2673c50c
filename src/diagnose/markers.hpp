#pragma once

#include "objects/core/thread.hpp"

/// A stream's marker: a word of pinned memory, to which the stream writes a number, or mark, between
/// launches.
namespace unstick::diagnose::markers {

/// Whether the marker's context and instance are still those in use.
inline bool is_current(const objects::Marker& marker) {
  return marker.word && marker.generation == driver::generation() &&
         marker.lifetime == marker.context->lifetime();
}

/// Marks wrap around.
inline bool has_come_to(const objects::Marker& marker, uint32_t mark) {
  return static_cast<int32_t>(marker.word->load(std::memory_order_acquire) - mark) >= 0;
}

/// Queues the stream's next mark. The caller holds `LaunchLog::marking_mutex`, and the marker is current.
CUresult write_mark(objects::LaunchLog& log, CUstream driver_side);

/// Gives a stream's launch log a current marker, and clears the marker. The caller holds
/// `LaunchLog::marking_mutex`. Throws `driver::Failure`.
void renew(objects::Stream& stream);

/// Every launch log that has a marker.
std::vector<std::shared_ptr<objects::LaunchLog>> all_logs();

}  // namespace unstick::diagnose::markers
