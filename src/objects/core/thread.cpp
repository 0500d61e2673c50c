#include "objects/core/thread.hpp"

namespace unstick::objects {

Thread::~Thread() {
  for (const DefaultStream& each : default_streams_) each.stream->close();
  while (!stack_.empty()) pop();
}

Stream& Thread::default_stream(Context& context) {
  for (auto& [stream, lifetime] : default_streams_) {
    if (&stream->context() != &context) continue;
    if (lifetime != context.lifetime()) [[unlikely]] {
      lifetime = context.lifetime();
      stream->settings.forget();
      stream->id.clear();
    }
    return *stream;
  }
  default_streams_.push_back({context.make_stream(CU_STREAM_PER_THREAD, 0, 0), context.lifetime()});
  return *default_streams_.back().stream;
}

void Thread::replay() {
  std::erase_if(stack_, [](Context* each) {
    const bool is_gone = each->is_destroyed() || each->device() < 0;
    if (is_gone) each->leave_stack();
    return is_gone;
  });
  std::vector<CUcontext> contexts;
  contexts.reserve(stack_.size());
  for (Context* each : stack_) contexts.push_back(each->driver_handle());
  // An earlier try may have got part of the way.
  for (CUcontext top = nullptr; DRIVER(cuCtxGetCurrent)(&top) == CUDA_SUCCESS && top != nullptr;) {
    DRIVER(cuCtxPopCurrent_v2).or_throw(&top);
  }
  for (CUcontext each : contexts) DRIVER(cuCtxPushCurrent_v2).or_throw(each);
  if (std::optional mode = capture_mode_) DRIVER(cuThreadExchangeStreamCaptureMode).or_throw(&*mode);
  generation_ = driver::generation();
}

Context* context_of_code_on(CUstream untracked) {
  CUcontext driver_side = nullptr;
  CUdevice device = 0;
  if (DRIVER(cuStreamGetCtx)(untracked, &driver_side) != CUDA_SUCCESS ||
      DRIVER(cuCtxPushCurrent_v2)(driver_side) != CUDA_SUCCESS)
    return nullptr;
  const CUresult result = DRIVER(cuCtxGetDevice)(&device);
  DRIVER(cuCtxPopCurrent_v2)(&driver_side);
  Context* primary = result == CUDA_SUCCESS ? Context::find_primary(device) : nullptr;
  return primary != nullptr && primary->is_active() ? primary : nullptr;
}

}  // namespace unstick::objects
