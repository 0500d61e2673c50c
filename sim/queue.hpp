#pragma once

#include <functional>

#include "contexts.hpp"

/// A copy runs the work of all its streams in the order it was queued, which satisfies every dependency,
/// and as late as it can: when a wait needs it, or the queue is longer than the board's lag.
namespace unstick::sim {

struct Work {
  std::function<void()> run = [] {};  ///< Throws `Error` to fault.
  std::function<void(CUresult)> discarded = [](CUresult) {};
};

/// Throws if the stream is being captured.
Position enqueue(Stream& stream, Work work);

/// Runs the queue up to `position`, or to a fault.
void run_through(Position position);

/// `run_through`, then throws if the copy has faulted.
void wait_for(Position position);

/// Throws unless the work at `position` is done. Runs one item, so that a polling loop ends.
void poll(Position position);

/// The end of all that has been queued.
Position queue_end();

/// Makes `error` sticky, unless another already is, and discards what has not run.
void raise_fault(CUresult error);

void require_health();

}  // namespace unstick::sim
