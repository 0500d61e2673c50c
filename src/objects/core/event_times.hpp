#pragma once

#include "objects/core/event.hpp"
#include "objects/core/thread.hpp"

/// A faulted instance won't give an event's time. So the times of finished events are read at each good wait,
/// as distances from an event of unstick's own, and used when the program asks after a switch.
namespace unstick::objects::event_times {

/// Before the driver is asked to record the event again, or to destroy it.
void stop_reading(Event& event);

/// With each record of a timed event on `stream`, which is not capturing.
void prepare(Stream& stream);

/// `stream` is null if the record is on no one stream. `ran` is false for a record that was dropped.
void mark_recorded(Event& event, Stream* stream, bool ran);

void forget(Event& event);

/// Before the driver is asked to end the context.
void forget(const Context& context);

namespace detail {
inline std::atomic<bool> any_unread = false;
void read_finished();
}  // namespace detail

inline void after_good_wait() {
  if (detail::any_unread.load(std::memory_order_relaxed)) detail::read_finished();
}

/// Reads all the times. All work must have finished. Throws `driver::Failure`.
void read_all();

/// The instance is being left, with whatever had not been read.
void evict();

/// As `cuEventElapsedTime`, for events that may have been recorded in different instances.
CUresult elapsed(float* milliseconds, Event& start, Event& end, FunctionRef<CUresult()> in_driver);

}  // namespace unstick::objects::event_times
