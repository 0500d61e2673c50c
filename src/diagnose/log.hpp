#pragma once

#include "lost_work/blocks.hpp"
#include "lost_work/progress.hpp"
#include "lost_work/tasks.hpp"
#include "objects/core/thread.hpp"

/// The launches of each stream that may not have finished, from which a fault's suspects are drawn when
/// tracing is off.
///
/// A mark between every few different launches shows which few the stream had come to.
/// Such a mark costs the host 1 µs, the GPU 2 µs, and a place in the driver's queue. A kernel's first
/// launch is slow anyway, and the likeliest to fault, so it has a mark on each side. Another comes between
/// two tasks' launches.
namespace unstick::diagnose {

using objects::Tick;
using objects::Timeline;

/// Does nothing on an idle stream, or if the mark can't be written at once.
void write_sparse_mark(objects::Stream& stream);

/// Before a launch. One that is traced, or may overlap the last, `needs_no_mark` in its way.
inline void begin_launch(objects::Stream& stream, objects::LaunchRecord& entry, bool needs_no_mark) {
  objects::LaunchLog& log = *stream.timeline()->log;
  if (lost_work::tasks::are_followed()) [[unlikely]] {
    entry.launch.task = lost_work::tasks::current();
    if (log.last_task != entry.launch.task) log.is_mark_due = true, log.last_task = entry.launch.task;
  }
  if (lost_work::blocks::are_followed() && !needs_no_mark)
    entry.in_order_on = &log, entry.works_before = log.works;
  if ((entry.stands_out || log.is_mark_due.load(std::memory_order_relaxed)) && !needs_no_mark) [[unlikely]] {
    write_sparse_mark(stream);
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
