#include "shim/work.hpp"

#include "state/allocations.hpp"

namespace unstick::shim {
namespace {

/// The driver has answered a wait, but knows nothing of work that an earlier instance lost.
CUresult conclude(Site& site, CUresult result, lost_work::Cover covered, Wait wait) {
  if (result != CUDA_SUCCESS && result != CUDA_ERROR_NOT_READY) return result;
  if (const CUresult owed = tell(site, covered, wait); owed != CUDA_SUCCESS) return owed;
  site.waited = result == CUDA_SUCCESS;
  return result;
}

}  // namespace

bool driver_says_capturing(state::Stream& stream) {
  if (stream.timeline()->order == state::Timeline::Order::legacy) return false;
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  DRIVER(cuStreamIsCapturing)(stream.real(), &status);
  return status != CU_STREAM_CAPTURE_STATUS_NONE;
}

CUresult queue(Site& site, state::Stream* stream, FunctionRef<CUresult()> submit) {
  return queue(site, stream, submit, [](state::Tick, bool) {});
}

state::Context* context_to_free(uint64_t address) {
  const auto allocation = state::allocations::locate(address).allocation;
  if (!allocation) return state::Thread::self().active_context();
  // The driver doesn't wait in a plain free of stream-ordered memory.
  return allocation->pool || allocation->graph_device ? nullptr : allocation->context;
}

CUresult wait_for_stream(Target<CUstream> target, CUstream stream) {
  state::Stream* known = state::Stream::find({stream}, target.site.per_thread);
  if (known == nullptr) return target(stream);
  const launch::StreamWait wait(*known->timeline());
  const CUresult result = target(stream);
  if (result == CUDA_SUCCESS) wait.succeeded();
  const bool is_query = std::string_view(target.site.symbol.name()).starts_with("cuStreamQuery");
  return conclude(target.site, result, known->timeline()->marks, is_query ? Wait::query : Wait::synchronise);
}

CUresult wait_for_event(Target<CUevent> target, CUevent event) {
  state::Event* known = registry<state::Event>().find({event});
  if (known == nullptr) return target(event);
  const launch::EventWait wait(known->milestone);
  const CUresult result = target(event);
  if (result == CUDA_SUCCESS) wait.succeeded();
  return conclude(target.site, result, known->milestone.marks, Wait::event);
}

CUresult wait_for_context(Site& site, state::Context* context, FunctionRef<CUresult()> wait) {
  const state::Tick begun = launch::tick();
  const CUresult result = wait();
  if (context == nullptr) return result;
  if (result == CUDA_SUCCESS) context->schedule.all_finished.raise(begun);
  return conclude(site, result, context->schedule.marks, Wait::synchronise);
}

CUresult finish_work(state::Context& context) {
  const state::Tick begun = launch::tick();
  const state::InContext in_it(context);
  const CUresult result = DRIVER(cuCtxSynchronize)();
  if (result == CUDA_SUCCESS) context.schedule.all_finished.raise(begun);
  return result;
}

}  // namespace unstick::shim
