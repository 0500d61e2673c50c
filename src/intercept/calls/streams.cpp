#include "intercept/calls/streams.hpp"

#include "intercept/calls/graphs.hpp"
#include "intercept/work.hpp"
#include "objects/memory/shown_arrays.hpp"

namespace unstick::intercept {
namespace {

using objects::Stream;
namespace captures = objects::captures;

}  // namespace

void mark_created(CUstream& stream, unsigned flags, int priority) {
  objects::Context* context = objects::Thread::self().active_context();
  if (context == nullptr) return;
  stream = registry<Stream>().add(context->make_stream(stream, flags, priority)).app_handle().value;
}

CUresult destroy_stream(Target<CUstream> target, CUstream stream) {
  return registry<Stream>().destroy(
      {stream}, [&](CUstream driver_side) { return target.raw(driver_side); },
      [](Stream& gone) { gone.close(); });
}

CUresult get_stream_id(Target<CUstream, unsigned long long*> target, CUstream stream,
                       unsigned long long* id) {
  const CUresult result = target(stream, id);
  Stream* known = objects::find_stream({stream}, target.site.per_thread);
  if (result == CUDA_SUCCESS && known != nullptr) *id = known->id.from(*id);
  return result;
}

CUresult set_stream_attribute(Target<CUstream, CUstreamAttrID, const CUstreamAttrValue*> target,
                              CUstream stream, CUstreamAttrID attribute, const CUstreamAttrValue* value) {
  const CUresult result = target(stream, attribute, value);
  Stream* known = objects::find_stream({stream}, target.site.per_thread);
  if (result != CUDA_SUCCESS || known == nullptr) return result;
  known->settings.remember({.which = attribute}, [attribute, kept = *value](CUstream successor) {
    DRIVER(cuStreamSetAttribute).or_throw(successor, attribute, &kept);
  });
  return result;
}

CUresult copy_stream_attributes(Target<CUstream, CUstream> target, CUstream to, CUstream from) {
  const CUresult result = target(to, from);
  Stream* heir = objects::find_stream({to}, target.site.per_thread);
  const Stream* source = objects::find_stream({from}, target.site.per_thread);
  if (result == CUDA_SUCCESS && heir != nullptr && source != nullptr)
    heir->settings.copy_from(source->settings);
  return result;
}

CUresult begin_capture(const Site& site, CUstream stream, CUgraph into, FunctionRef<CUresult()> in_driver) {
  Stream* known = objects::find_stream({stream}, site.per_thread);
  const slicing::StreamLock stream_lock(known != nullptr ? known->timeline().get() : nullptr);
  const std::lock_guard no_synchronising(captures::gate());
  const CUresult result = in_driver();
  if (result == CUDA_SUCCESS && known != nullptr) captures::begin(*known, {into});
  if (result == CUDA_SUCCESS && lost_work::blocks::are_followed())
    lost_work::blocks::record_start_of_capture();
  return result;
}

namespace {

/// PyTorch fills its generators' seeds before a capture, on a stream that nothing waits for. Any later fault
/// would count that work as lost, and so fail the next wait for the whole device, however late that came.
void confirm_if_idle(Stream& stream) {
  const lost_work::StreamWait wait(*stream.timeline());
  const driver::RelaxedCapture relaxed;
  if (DRIVER(cuStreamQuery)(stream.driver_handle()) == CUDA_SUCCESS) wait.succeeded();
}

}  // namespace

CUresult end_capture(Target<CUstream, CUgraph*> target, CUstream stream, CUgraph* graph) {
  Stream* known = objects::find_stream({stream}, target.site.per_thread);
  // A capture into a given graph needs no place for its result, but the throwaway that replaces it does.
  CUgraph throwaway = nullptr;
  if (graph == nullptr && known != nullptr && captures::is_invalidated(*known)) graph = &throwaway;
  const CUresult result = target(stream, graph);
  // An error may or may not have ended the capture.
  if (known == nullptr || driver::is_sticky(result) || (result != CUDA_SUCCESS && is_capturing(*known)))
    return result;

  const captures::Ended ended = captures::mark_ended(*known);
  if (lost_work::blocks::are_followed()) {
    lost_work::blocks::record_end_of_capture();
    if (result == CUDA_SUCCESS) confirm_if_idle(*known);
  }
  const bool has_graph = result == CUDA_SUCCESS && graph != nullptr && *graph != nullptr;
  const bool is_kept = has_graph || (result == CUDA_SUCCESS && ended.is_programs_own());
  if (!is_kept || ended.was_invalidated) {
    if (has_graph) DRIVER(cuGraphDestroy)(std::exchange(*graph, nullptr));
    captures::discard(ended);
    return ended.was_invalidated ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : result;
  }
  CUgraph app_side = ended.graph ? ended.graph->app_handle().value : ended.inner.value;
  if (app_side == nullptr) record_graph(app_side = *graph);
  if (has_graph) *graph = app_side;
  objects::Graph* made = objects::Graph::around({app_side});
  if (made == nullptr) return result;
  made->mark_used();
  for (const objects::Context* each : ended.contexts) made->record_context(each);
  return result;
}

void record_capture_info(const Site& site, CUstream stream, CUgraph* graph, const CUgraphNode** nodes,
                         const CUgraphEdgeData** edge_data, const size_t* count) {
  Stream* known = objects::find_stream({stream}, site.per_thread);
  if (known == nullptr) return;
  if (nodes != nullptr)
    objects::shown_arrays::note(known, {*nodes, edge_data != nullptr ? *edge_data : nullptr});
  if (graph != nullptr) *graph = captures::app_graph(*known, *graph);
  if (nodes == nullptr || count == nullptr || !objects::handles_differ()) return;
  std::vector<CUgraphNode>& app_side = known->capture_dependencies;
  app_side.assign(*nodes, *nodes + *count);
  for (CUgraphNode& each : app_side) to_app(each);
  *nodes = app_side.data();
}

CUresult exchange_capture_mode(Target<CUstreamCaptureMode*> target, CUstreamCaptureMode* mode) {
  if (mode == nullptr) return target.raw(mode);
  const CUstreamCaptureMode wanted = *mode;
  const CUresult result = target.raw(mode);
  if (result == CUDA_SUCCESS) objects::Thread::self().set_capture_mode(wanted);
  return result;
}

}  // namespace unstick::intercept
