#pragma once

#include "deadline/running.hpp"
#include "objects/core/thread.hpp"

/// Tracing shows which launch each stream is running, even after a fault or during a hang.
///
/// A traced launch is followed by a write of a number, its mark, to the stream's marker in pinned memory. So
/// the first launch that lacks its mark is the one that the stream has come to. A mark before the launch
/// tells running from waiting for other work. Marks cost time, so tracing is off unless it is asked for,
/// there is a deadline, or a fault has had several suspects.
namespace unstick::diagnose::trace {

namespace detail {
inline std::atomic<bool> is_on = false;
inline std::atomic<bool> is_timing = false;
}  // namespace detail

inline bool is_on() { return detail::is_on.load(std::memory_order_relaxed); }

/// Only while no launch is unfinished.
inline void turn_on() { detail::is_on = true; }

/// From now on each launch is marked so that it can be timed, even with no deadline of its own, since it may
/// hold up a launch that has one.
void begin_timing();
inline bool is_timing() { return detail::is_timing.load(std::memory_order_relaxed); }

/// False if some launch in the current instance could not be marked.
bool is_whole();

/// A launch could not be marked. The user is told the first time.
void report_gap(const std::string& why);

/// Has `submit` queue a launch between its marks.
CUresult mark(objects::Stream& stream, objects::LaunchRecord& entry, FunctionRef<CUresult()> submit);

/// For as long as a call is queueing something that may hold a stream up for any time, such as a wait for an
/// event. Such work must not get between a launch and its marks, or the launch would seem to be running.
/// Streams share the hardware's queues, so this goes for any stream of the context.
class HoldUp {
 public:
  /// `stream` may be null.
  explicit HoldUp(objects::Stream* stream) {
    if (is_on() && stream != nullptr) [[unlikely]] {
      begin(*stream->timeline());
    }
  }
  HoldUp(const HoldUp&) = delete;
  HoldUp& operator=(const HoldUp&) = delete;
  ~HoldUp() {
    if (progress_ != nullptr) --progress_->holding_up;
  }

 private:
  void begin(objects::Timeline& timeline);

  objects::ContextProgress* progress_ = nullptr;
};

/// One launch for each busy stream, the first queued first. Any thread may ask, at any time.
std::vector<deadline::Running> running();

}  // namespace unstick::diagnose::trace
