#include "state/stream.hpp"

#include "state/captures.hpp"

namespace unstick::state {
namespace {

std::shared_ptr<Timeline> timeline_for(CUstream stream, Schedule& schedule, unsigned flags) {
  if (stream == CU_STREAM_LEGACY) return schedule.legacy;
  return schedule.open((flags & CU_STREAM_NON_BLOCKING) != 0 ? Timeline::Order::independent
                                                             : Timeline::Order::blocking);
}

}  // namespace

Stream::Stream(CUstream real, Context& context, unsigned flags, int priority)
    : Object(real),
      context_(context),
      flags_(flags),
      priority_(priority),
      timeline_(timeline_for(real, context.schedule, flags)) {}

void Stream::close() {
  captures::forget(*this);
  context_.schedule.close(timeline_);
}

CUstream Stream::rebuild() {
  const driver::ScopedContext scope(context_.real());
  CUstream made = held().value;
  if (!is_default(held())) DRIVER(cuStreamCreateWithPriority).or_throw(&made, flags_, priority_);
  settings.replay(made);
  captures::rejoin(*this, made);
  return made;
}

Context* context_of_code_on(CUstream untracked) {
  CUcontext real = nullptr;
  CUdevice device = 0;
  if (DRIVER(cuStreamGetCtx)(untracked, &real) != CUDA_SUCCESS ||
      DRIVER(cuCtxPushCurrent_v2)(real) != CUDA_SUCCESS)
    return nullptr;
  const CUresult result = DRIVER(cuCtxGetDevice)(&device);
  DRIVER(cuCtxPopCurrent_v2)(&real);
  Context* primary = result == CUDA_SUCCESS ? Context::find_primary(device) : nullptr;
  return primary != nullptr && primary->is_active() ? primary : nullptr;
}

}  // namespace unstick::state
