#pragma once

#include <shared_mutex>

#include "state/graph.hpp"
#include "state/stream.hpp"

/// The stream captures that are open. A fault spoils them. The program's calls must go on being swallowed
/// until it ends the capture, so its streams and events join a throwaway one as they are rebuilt.
namespace unstick::state::captures {

namespace detail {
inline std::atomic<int> open = 0;
}

inline bool any_open() { return detail::open.load(std::memory_order_relaxed) != 0; }

/// Synchronising a context ends its captures. Hold this shared to do so, and alone to begin a capture.
std::shared_mutex& gate();

/// Each of these is for a stream that the driver has just said is capturing.
void note_begun(Stream& origin, Held<CUgraph> into);
void note_joined(Stream& stream);
void note_recorded(Event& event, Stream& stream);

/// The program's handle for the graph that this stream is capturing into, which the driver has just called
/// `real`.
CUgraph held_graph(Stream& stream, CUgraph real);

/// Whether a fault has spoilt the capture that this stream is part of.
bool is_spoilt(const Stream& stream);

struct Ended {
  bool was_spoilt = false;
  std::shared_ptr<Graph> graph;  ///< If the program has had its handle.
  std::set<const Context*> contexts = {};
  bool is_programs_own = false;  ///< It made the graph before the capture began.
  Held<CUgraph> inner = {};      ///< In place of `graph`, for a child graph or a conditional node's body.
};
Ended note_ended(const Stream& origin);

/// For a capture that ended with no graph.
void discard(const Ended& ended);

void forget(const Stream& stream);
void forget(const Event& event);
void forget(const Context& context);

void spoil_all();

/// Each takes a handle that has just been made for it. Throws `driver::Failure`.
void rejoin(const Stream& stream, CUstream real);
void rejoin(const Event& event, CUevent real);

}  // namespace unstick::state::captures
