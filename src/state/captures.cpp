#include "state/captures.hpp"

namespace unstick::state::captures {
namespace {

struct Capture {
  Stream* origin = nullptr;
  Context* context = nullptr;
  cuuint64_t id = 0;  ///< 0 from a switch until it has been begun again.
  Ended outcome = {};
  std::set<const void*> members = {};  ///< Streams and events.
};

struct Open {
  std::mutex mutex;
  std::vector<Capture> all;

  template <class Predicate>
  void remove_if(Predicate is_gone) {
    std::erase_if(all, is_gone);
    detail::open = static_cast<int>(all.size());
  }
};

cuuint64_t id_of(CUstream real) {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  cuuint64_t id = 0;
  DRIVER(cuStreamGetCaptureInfo_v3)(real, &status, &id, nullptr, nullptr, nullptr, nullptr);
  return id;
}

void add_member(const void* member, Stream& stream) {
  const cuuint64_t id = id_of(stream.real());
  auto& open = immortal<Open>();
  const std::lock_guard lock(open.mutex);
  for (Capture& each : open.all) {
    if (each.id != id) continue;
    each.members.insert(member);
    each.outcome.contexts.insert(&stream.context());
  }
}

void remove_member(const void* member) {
  if (!any_open()) return;
  auto& open = immortal<Open>();
  const std::lock_guard lock(open.mutex);
  for (Capture& each : open.all) each.members.erase(member);
}

Stream* spoilt_origin(const void* member) {
  if (!any_open()) return nullptr;
  auto& open = immortal<Open>();
  const std::lock_guard lock(open.mutex);
  for (const Capture& each : open.all) {
    if (each.outcome.was_spoilt && (each.origin == member || each.members.contains(member)))
      return each.origin;
  }
  return nullptr;
}

}  // namespace

std::shared_mutex& gate() {
  struct Gate : std::shared_mutex {};
  return immortal<Gate>();
}

void note_begun(Stream& origin, Held<CUgraph> into) {
  const cuuint64_t id = id_of(origin.real());
  Ended outcome{false, registry<Graph>().share(into), {&origin.context()}, into.value != nullptr};
  if (!outcome.graph) outcome.inner = into;
  auto& open = immortal<Open>();
  const std::lock_guard lock(open.mutex);
  open.all.push_back({&origin, &origin.context(), id, std::move(outcome)});
  ++detail::open;
}

void note_joined(Stream& stream) { add_member(&stream, stream); }
void note_recorded(Event& event, Stream& stream) { add_member(&event, stream); }

CUgraph held_graph(Stream& stream, CUgraph real) {
  const cuuint64_t id = id_of(stream.real());
  auto& open = immortal<Open>();
  const std::lock_guard lock(open.mutex);
  for (Capture& each : open.all) {
    std::shared_ptr<Graph>& graph = each.outcome.graph;
    if (each.id != id) continue;
    if (each.outcome.inner.value != nullptr) return each.outcome.inner.value;
    if (!graph) registry<Graph>().add(graph = std::make_shared<Graph>(real, true));
    return graph->held().value;
  }
  return real;
}

bool is_spoilt(const Stream& stream) { return spoilt_origin(&stream) != nullptr; }

Ended note_ended(const Stream& origin) {
  auto& open = immortal<Open>();
  const std::lock_guard lock(open.mutex);
  Ended ended;
  open.remove_if([&](const Capture& each) {
    if (each.origin == &origin) ended = each.outcome;
    return each.origin == &origin;
  });
  return ended;
}

void forget(const Stream& stream) {
  if (any_open()) discard(note_ended(stream));
  remove_member(&stream);
}

void discard(const Ended& ended) {
  if (ended.graph && !ended.is_programs_own) registry<Graph>().remove(*ended.graph);
}

void forget(const Event& event) { remove_member(&event); }

void forget(const Context& context) {
  auto& open = immortal<Open>();
  const std::lock_guard lock(open.mutex);
  open.remove_if([&](const Capture& each) {
    if (each.context == &context) discard(each.outcome);
    return each.context == &context;
  });
}

void spoil_all() {
  auto& open = immortal<Open>();
  const std::lock_guard lock(open.mutex);
  for (Capture& each : open.all) {
    each.outcome.was_spoilt = true;
    each.id = 0;
  }
}

void rejoin(const Stream& stream, CUstream real) {
  Stream* origin = spoilt_origin(&stream);
  if (origin == nullptr) return;
  if (origin == &stream) {
    DRIVER(cuStreamBeginCapture_v2).or_throw(real, CU_STREAM_CAPTURE_MODE_RELAXED);
    const cuuint64_t id = id_of(real);
    auto& open = immortal<Open>();
    const std::lock_guard lock(open.mutex);
    for (Capture& each : open.all) {
      if (each.origin == origin) each.id = id;
    }
    return;
  }
  const driver::ScopedContext scope(origin->context().real());
  CUevent fork = nullptr;
  DRIVER(cuEventCreate).or_throw(&fork, CU_EVENT_DISABLE_TIMING);
  DRIVER(cuEventRecord).or_throw(fork, origin->real());
  DRIVER(cuStreamWaitEvent).or_throw(real, fork, 0);
  DRIVER(cuEventDestroy_v2)(fork);
}

void rejoin(const Event& event, CUevent real) {
  if (Stream* origin = spoilt_origin(&event)) DRIVER(cuEventRecord).or_throw(real, origin->real());
}

}  // namespace unstick::state::captures
