#pragma once

#include <chrono>
#include <functional>
#include <optional>
#include <vector>

#include "contexts.hpp"

/// Each piece of work names the work that it is behind, so each stream is a queue of its own. Work runs as
/// late as it can: when a wait needs it, or the board's lag has passed. Work that takes time is left to the
/// copy's own thread, and doesn't hold the copy's lock.
///
/// With no seed on the board, work runs one piece at a time in the order it was queued, and overtakes only
/// what is waiting for a value. With a seed, a wait runs what it needs and a random part of the rest, in any
/// order that the dependencies allow.
namespace sim {

using Positions = std::vector<Position>;

struct Work {
  std::function<void()> run = [] {};  ///< Throws `Error` to fault.
  std::function<void(CUresult)> discarded = [](CUresult) {};
  std::chrono::nanoseconds lasts{};  ///< If at all, it starts when it is queued, and `run` is its end.
  bool is_host_code = false;         ///< The program's, which may block.
  Positions after = {};              ///< Besides what its stream puts it behind.
  std::function<bool()> can_start = nullptr;  ///< For a wait for a value.
};

/// Throws if the stream is being captured.
Position enqueue(Stream& stream, Work work);

/// `enqueue` for a kernel. Contexts take turns on a GPU, so a brief kernel of an idle context runs at once,
/// however long another context's work takes.
void enqueue_kernel(Stream& stream, Work work);

/// `enqueue` for a host function or a callback.
void enqueue_host_code(Stream& stream, Work work);

/// Ahead of all that is queued.
void run_now(const Work& work);

/// Runs this work and what it is behind, and throws if the copy faults. Other calls go on while it blocks.
void wait_for(const Positions& work);

/// Throws unless the work is done. Runs a piece of it, so that a polling loop ends.
void poll(const Positions& work);

/// What a wait for the stream covers. For the legacy stream, that includes the blocking streams.
Positions unfinished_work(const Stream& stream);
Positions unfinished_work(const Context& context);
Positions all_unfinished_work();

/// The GPU's clock at the end of all queued work. It counts only what work is meant to last, so that the
/// times between events don't depend on how busy the host is.
std::chrono::nanoseconds clock_at_end();

/// Waits for the context's work. After a fault it stops a kernel that is still running instead.
void end_work_of(const Context& context);

/// For the copy's own thread: finishes what is ripe, and says how long the next thing will take.
std::optional<std::chrono::nanoseconds> finish_ripe_work();

/// Makes `error` sticky, unless another already is, and discards what has not started.
void raise_fault(CUresult error);

void require_health();

}  // namespace sim
