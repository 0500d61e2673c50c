#include "objects/core/captures.hpp"

#include "support/immortal.hpp"
#include "support/mutex.hpp"

namespace unstick::objects::captures {
namespace {

struct Capture {
  AnyStream* origin = nullptr;
  Object<CUcontext>* context = nullptr;
  cuuint64_t id = 0;  ///< 0 from a switch until the capture has been begun again.
  Ended outcome = {};
  std::set<const void*> members = {};  ///< Streams and events.
};

struct Open {
  Mutex<LockKind::captures> mutex;
  std::vector<Capture> all;

  template <class Predicate>
  void remove_if(Predicate is_gone) {
    std::erase_if(all, is_gone);
    detail::open = static_cast<int>(all.size());
  }
};

cuuint64_t id_of(CUstream driver_side) {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  cuuint64_t id = 0;
  DRIVER(cuStreamGetCaptureInfo_v3)(driver_side, &status, &id, nullptr, nullptr, nullptr, nullptr);
  return id;
}

void change(AnyStream& stream, FunctionRef<void(Capture&)> how) {
  const cuuint64_t id = id_of(stream.driver_handle());
  auto& open = immortal<Open>();
  const std::lock_guard lock(open.mutex);
  for (Capture& each : open.all) {
    if (each.id == id) how(each);
  }
}

void remove_member(const void* member) {
  if (!any_open()) return;
  auto& open = immortal<Open>();
  const std::lock_guard lock(open.mutex);
  for (Capture& each : open.all) each.members.erase(member);
}

struct Origin {
  AnyStream* stream = nullptr;
  Object<CUcontext>* context = nullptr;
};

Origin invalidated_origin(const void* member) {
  if (!any_open()) return {};
  auto& open = immortal<Open>();
  const std::lock_guard lock(open.mutex);
  for (const Capture& each : open.all) {
    if (each.outcome.was_invalidated && (each.origin == member || each.members.contains(member)))
      return {each.origin, each.context};
  }
  return {};
}

}  // namespace

SharedMutex<LockKind::capture_gate>& gate() {
  struct Gate : SharedMutex<LockKind::capture_gate> {};
  return immortal<Gate>();
}

void add(AnyStream& origin, Object<CUcontext>& context, Ended outcome) {
  const cuuint64_t id = id_of(origin.driver_handle());
  auto& open = immortal<Open>();
  const std::lock_guard lock(open.mutex);
  open.all.push_back({&origin, &context, id, std::move(outcome)});
  ++detail::open;
}

void add_member(const void* member, AnyStream& stream, const Context& context) {
  change(stream, [&](Capture& capture) {
    capture.members.insert(member);
    capture.outcome.contexts.insert(&context);
  });
}

void change_outcome(AnyStream& stream, FunctionRef<void(Ended&)> how) {
  change(stream, [&](Capture& capture) { how(capture.outcome); });
}

bool is_invalidated(const AnyStream& stream) { return invalidated_origin(&stream).stream != nullptr; }

Ended mark_ended(const AnyStream& origin) {
  auto& open = immortal<Open>();
  const std::lock_guard lock(open.mutex);
  Ended ended;
  open.remove_if([&](const Capture& each) {
    if (each.origin == &origin) ended = each.outcome;
    return each.origin == &origin;
  });
  return ended;
}

void forget(const AnyStream& stream) {
  if (any_open()) discard(mark_ended(stream));
  remove_member(&stream);
}

void discard(const Ended& ended) {
  if (ended.unlist_graph != nullptr) ended.unlist_graph(*ended.graph);
}

void forget(const Object<CUevent>& event) { remove_member(&event); }

void forget(const Object<CUcontext>& context) {
  auto& open = immortal<Open>();
  const std::lock_guard lock(open.mutex);
  open.remove_if([&](const Capture& each) {
    if (each.context == &context) discard(each.outcome);
    return each.context == &context;
  });
}

void invalidate_all() {
  auto& open = immortal<Open>();
  const std::lock_guard lock(open.mutex);
  for (Capture& each : open.all) {
    each.outcome.was_invalidated = true;
    each.id = 0;
  }
}

void rejoin(const AnyStream& stream, CUstream driver_side) {
  const auto [origin, context] = invalidated_origin(&stream);
  if (origin == nullptr) return;
  if (origin == &stream) {
    DRIVER(cuStreamBeginCapture_v2).or_throw(driver_side, CU_STREAM_CAPTURE_MODE_RELAXED);
    const cuuint64_t id = id_of(driver_side);
    auto& open = immortal<Open>();
    const std::lock_guard lock(open.mutex);
    for (Capture& each : open.all) {
      if (each.origin == origin) each.id = id;
    }
    return;
  }
  const driver::ScopedContext scope(context->driver_handle());
  CUevent fork = nullptr;
  DRIVER(cuEventCreate).or_throw(&fork, CU_EVENT_DISABLE_TIMING);
  DRIVER(cuEventRecord).or_throw(fork, origin->driver_handle());
  DRIVER(cuStreamWaitEvent).or_throw(driver_side, fork, 0);
  DRIVER(cuEventDestroy_v2)(fork);
}

void rejoin(const Object<CUevent>& event, CUevent driver_side) {
  if (AnyStream* origin = invalidated_origin(&event).stream)
    DRIVER(cuEventRecord).or_throw(driver_side, origin->driver_handle());
}

}  // namespace unstick::objects::captures
