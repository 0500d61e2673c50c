#include "shim/streams.hpp"

#include "shim/work.hpp"

namespace unstick::shim {
namespace {

using state::Stream;
namespace uncarried = state::uncarried;

uint64_t capture_key(const Site& site, CUstream stream) {
  const Stream* known = Stream::find({stream}, site.per_thread);
  return known != nullptr ? address_of(known) : address_of(stream);
}

}  // namespace

void note_created(CUstream& stream, unsigned flags, int priority) {
  state::Context* context = state::Thread::self().active_context();
  if (context == nullptr) return;
  stream = registry<Stream>().add(std::make_shared<Stream>(stream, *context, flags, priority)).held().value;
}

CUresult destroy_stream(Target<CUstream> target, CUstream stream) {
  return registry<Stream>().destroy(
      {stream}, [&](CUstream real) { return target.raw(real); },
      [](Stream& gone) {
        uncarried::release(Kind::capture, address_of(&gone));
        gone.close();
      });
}

CUresult get_stream_id(Target<CUstream, unsigned long long*> target, CUstream stream,
                       unsigned long long* id) {
  const CUresult result = target(stream, id);
  Stream* known = Stream::find({stream}, target.site.per_thread);
  if (result == CUDA_SUCCESS && known != nullptr) *id = known->id.from(*id);
  return result;
}

CUresult set_stream_attribute(Target<CUstream, CUstreamAttrID, const CUstreamAttrValue*> target,
                              CUstream stream, CUstreamAttrID attribute, const CUstreamAttrValue* value) {
  const CUresult result = target(stream, attribute, value);
  Stream* known = Stream::find({stream}, target.site.per_thread);
  if (result != CUDA_SUCCESS || known == nullptr) return result;
  known->settings.remember({.which = attribute}, [attribute, kept = *value](CUstream successor) {
    DRIVER(cuStreamSetAttribute).or_throw(successor, attribute, &kept);
  });
  return result;
}

CUresult copy_stream_attributes(Target<CUstream, CUstream> target, CUstream to, CUstream from) {
  const CUresult result = target(to, from);
  Stream* heir = Stream::find({to}, target.site.per_thread);
  const Stream* source = Stream::find({from}, target.site.per_thread);
  if (result == CUDA_SUCCESS && heir != nullptr && source != nullptr)
    heir->settings.copy_from(source->settings);
  return result;
}

CUresult begin_capture(const Site& site, CUstream stream, FunctionRef<CUresult()> in_driver) {
  const std::lock_guard no_synchronising(uncarried::capture_gate());
  const CUresult result = in_driver();
  if (result == CUDA_SUCCESS) uncarried::hold(Kind::capture, capture_key(site, stream), site.symbol.name());
  return result;
}

CUresult end_capture(Target<CUstream, CUgraph*> target, CUstream stream, CUgraph* graph) {
  const CUresult result = target(stream, graph);
  // An error may or may not have ended it.
  Stream* known = Stream::find({stream}, target.site.per_thread);
  const bool has_ended =
      result == CUDA_SUCCESS || (!driver::is_sticky(result) && (known == nullptr || !is_capturing(*known)));
  if (has_ended) uncarried::release(Kind::capture, capture_key(target.site, stream));
  // A capture into the program's own graph gives that same graph back.
  if (result == CUDA_SUCCESS && graph != nullptr && !uncarried::is_held(Kind::graph, address_of(*graph))) {
    uncarried::hold(Kind::graph, address_of(*graph), target.site.symbol.name());
  }
  return result;
}

CUresult exchange_capture_mode(Target<CUstreamCaptureMode*> target, CUstreamCaptureMode* mode) {
  if (mode == nullptr) return target.raw(mode);
  const CUstreamCaptureMode wanted = *mode;
  const CUresult result = target.raw(mode);
  if (result == CUDA_SUCCESS) state::Thread::self().set_capture_mode(wanted);
  return result;
}

}  // namespace unstick::shim
