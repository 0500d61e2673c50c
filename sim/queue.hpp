#pragma once

#include <chrono>
#include <functional>
#include <optional>

#include "contexts.hpp"

/// A copy runs the work of all its streams in the order it was queued, which satisfies every dependency,
/// and as late as it can: when a wait needs it, or the queue is longer than the board's lag. Work that takes
/// time is left to the copy's own thread, and holds up the queue but not the copy's lock.
namespace unstick::sim {

struct Work {
  std::function<void()> run = [] {};  ///< Throws `Error` to fault.
  std::function<void(CUresult)> discarded = [](CUresult) {};
  std::chrono::nanoseconds lasts{};  ///< If at all, it starts when it is queued, and `run` is its end.
  bool is_host_code = false;         ///< The program's, which may block.
};

/// Throws if the stream is being captured.
Position enqueue(Stream& stream, Work work);

/// `enqueue` for a host function or a callback.
void enqueue_host_code(Stream& stream, Work work);

/// Ahead of all that is queued.
void run_now(const Work& work);

/// Runs the queue up to `position`, and throws if the copy faults. Other calls go on while it blocks.
void wait_for(Position position);

/// Throws unless the work at `position` is done. Runs one item, so that a polling loop ends.
void poll(Position position);

/// The end of all that has been queued.
Position queue_end();

/// The GPU's clock at that end. It counts only what work is meant to last, so that the times between events
/// don't depend on how busy the host is.
std::chrono::nanoseconds clock_at_end();

/// Waits for the context's work. After a fault it stops a kernel that is still running instead.
void end_work_of(const Context& context);

/// For the copy's own thread: finishes what is ripe, and says how long the next thing will take.
std::optional<std::chrono::nanoseconds> finish_ripe_work();

/// Makes `error` sticky, unless another already is, and discards what has not started.
void raise_fault(CUresult error);

void require_health();

}  // namespace unstick::sim
