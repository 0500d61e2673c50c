#pragma once

#include <chrono>
#include <optional>
#include <set>

#include "machine.hpp"

namespace sim {

/// Names a piece of work by the order in which the copy's work was queued, from 1.
using Position = uint64_t;

using StorageDestructor = void (*)(CUcontext context, void* key, void* value);

struct Stored {
  void* value;
  StorageDestructor destructor;
};

struct Capture;
struct Stream;

/// A texture or a surface.
struct View {
  CUDA_RESOURCE_DESC resource;
  bool is_surface;
};

/// What a reset takes from a primary context.
struct ContextState {
  std::optional<Counted<board::Live::context>> active;
  unsigned long long id = 0;
  std::map<CUlimit, size_t> limits;
  CUfunc_cache cache_config = CU_FUNC_CACHE_PREFER_NONE;
  std::set<unsigned long long> peer_ids;  ///< The contexts whose plain memory its kernels can reach.
  std::map<void*, Stored> storage;
  std::map<unsigned long long, View> views;

  Stream* legacy_stream = nullptr;
  std::map<int, Stream*> thread_streams;
  std::set<Stream*> capturing;
  Position last_wait = 0;  ///< Of the whole context for an event. All its later work is behind that.
};

struct Context : Object, ContextState {
  using Handle = CUcontext;
  CUdevice device = 0;
  unsigned flags = 0;
  int retained = 0;
};

struct Stream : Object {
  using Handle = CUstream;
  std::optional<Counted<board::Live::object>> counted;  ///< Default streams aren't.
  Context* context = nullptr;
  unsigned flags = 0;
  int priority = 0;
  unsigned long long id = next_id();
  std::map<CUstreamAttrID, CUstreamAttrValue> attributes;
  Position last = 0;

  std::shared_ptr<Capture> capture;
  std::vector<CUgraphNode> frontier;  ///< What the next captured node depends on.
  std::vector<CUgraphEdgeData> frontier_data;
};

struct Event : Resource {
  using Handle = CUevent;
  const Context* context = nullptr;
  unsigned flags = 0;
  Position recorded = 0;
  std::chrono::nanoseconds time{};

  std::weak_ptr<Capture> capture;  ///< The one in which it was last recorded.
  std::vector<CUgraphNode> frontier;
};

constexpr int greatest_priority = -5;

void create_primary_contexts();
Context& primary_context(CUdevice device);

/// An active context; a null handle means the calling thread's current one.
Context& context_of(CUcontext handle);

inline Context& current_context() { return context_of(nullptr); }

/// Also takes the special handles. Null is the legacy stream.
Stream& stream_of(CUstream handle);

/// For what can't be captured: spoils the stream's capture, if it has one, and throws.
void refuse_capture(Stream& stream);

/// What a handle means to the `_ptsz` variant of a call.
inline CUstream or_per_thread(CUstream handle) { return handle != nullptr ? handle : CU_STREAM_PER_THREAD; }

}  // namespace sim
