#pragma once

#include "lost_work/progress.hpp"
#include "objects/core/thread.hpp"

/// The launches of each stream that may not have finished, from which a fault's suspects are drawn when
/// tracing is off.
///
/// A mark between every few different launches shows which few the stream had come to. Such a mark costs the
/// host a quarter of a launch, and the GPU nothing. So every launch gets one where the host has time to
/// spare: when it is far ahead of the GPU, and around a kernel's first launch.
namespace unstick::diagnose {

using objects::Tick;
using objects::Timeline;

namespace detail {
void write_sparse_mark(objects::Stream& stream);
}

/// Before a launch. One that may overlap the last must not have a mark in its way.
inline void begin_launch(objects::Stream& stream, objects::LaunchRecord& entry, bool may_overlap) {
  objects::LaunchLog& log = *stream.timeline()->log;
  if ((entry.stands_out || log.is_mark_due.load(std::memory_order_relaxed)) && !may_overlap) [[unlikely]] {
    detail::write_sparse_mark(stream);
  }
  entry.start_mark = log.last_mark.load(std::memory_order_acquire);
}

void log(Timeline& timeline, objects::LaunchRecord& entry);

bool is_last_launch(Timeline& timeline, const objects::Launch& launch);

/// Whether one of the stream's latest launches after `since` was given a pointer into `buffer`.
bool was_given(Timeline& timeline, Range buffer, Tick since);

/// Whether CUDA_LAUNCH_BLOCKING makes each launch wait for its kernel.
bool launches_block();

}  // namespace unstick::diagnose
