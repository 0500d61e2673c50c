#pragma once

#include <memory>
#include <set>

#include "objects/core/object.hpp"
#include "support/function_ref.hpp"
#include "support/mutex.hpp"

namespace unstick::objects {
class Context;
class Graph;
}  // namespace unstick::objects

/// The stream captures that are open. A fault invalidates them. The program's calls must go on being
/// swallowed until it ends the capture, so the capture's streams and events join a throwaway capture as they
/// are rebuilt.
namespace unstick::objects::captures {

/// Streams and events call this code when they are rebuilt, so this code knows them only as objects.
using AnyStream = Object<CUstream>;

namespace detail {
inline std::atomic<int> open = 0;
}

inline bool any_open() { return detail::open.load(std::memory_order_relaxed) != 0; }

/// Synchronising a context ends its captures. Hold this lock shared to synchronise, and exclusively to begin
/// a capture.
SharedMutex<LockKind::capture_gate>& gate();

/// Whether a fault has invalidated the capture that this stream is part of.
bool is_invalidated(const AnyStream& stream);

struct Ended {
  bool was_invalidated = false;
  std::shared_ptr<Graph> graph;  ///< If the program has had its handle.
  std::set<const Context*> contexts = {};
  void (*unlist_graph)(Graph&) = nullptr;  ///< Null if the program made the graph before the capture began.
  AppHandle<CUgraph> inner = {};  ///< In place of `graph`, for a child graph or a conditional node's body.

  bool is_programs_own() const { return inner.value != nullptr || (graph && unlist_graph == nullptr); }
};

/// Each of these is for a stream that the driver has just said is capturing.
void add(AnyStream& origin, Object<CUcontext>& context, Ended outcome);
void add_member(const void* member, AnyStream& stream, const Context& context);
void change_outcome(AnyStream& stream, FunctionRef<void(Ended&)> how);

Ended mark_ended(const AnyStream& origin);

/// For a capture that ended with no graph.
void discard(const Ended& ended);

void forget(const AnyStream& stream);
void forget(const Object<CUevent>& event);
void forget(const Object<CUcontext>& context);

void invalidate_all();

/// Each takes the driver handle that has just been made for the object. Throws `driver::Failure`.
void rejoin(const AnyStream& stream, CUstream driver_side);
void rejoin(const Object<CUevent>& event, CUevent driver_side);

}  // namespace unstick::objects::captures
