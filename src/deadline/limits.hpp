#pragma once

#include <chrono>
#include <cstdint>

/// How long a launch may run: what its thread or task has asked for, or else the least that any thread has
/// asked for all threads, or else the setting.
namespace unstick::deadline::limits {

using Length = std::chrono::microseconds;
inline constexpr Length none = Length::max();

/// For the calling thread's next launch.
Length current();

/// The shortest deadline that there has ever been.
Length shortest();

/// Until the matching `end`, or the end of the thread.
void begin(Length length, bool is_for_all_threads);

/// False if this thread has begun none.
bool end();

/// The same for one of `lost_work::tasks`. A thread that works for others gets the longest of their
/// deadlines.
void begin_for(uint64_t task, Length length);
void end_for(uint64_t task);

}  // namespace unstick::deadline::limits
