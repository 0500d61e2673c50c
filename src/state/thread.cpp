#include "state/thread.hpp"

#include "state/stream.hpp"

namespace unstick::state {

Thread::~Thread() {
  for (const auto& stream : default_streams_) stream->close();
}

Stream& Thread::default_stream(Context& context) {
  for (const auto& stream : default_streams_) {
    if (&stream->context() == &context) return *stream;
  }
  return *default_streams_.emplace_back(std::make_shared<Stream>(CU_STREAM_PER_THREAD, context, 0, 0));
}

void Thread::replay() {
  std::erase_if(stack_, [](const Context* each) { return each->is_destroyed() || each->device() < 0; });
  std::vector<CUcontext> contexts;
  contexts.reserve(stack_.size());
  for (Context* each : stack_) contexts.push_back(each->real());
  // An earlier try may have got part of the way.
  for (CUcontext top = nullptr; DRIVER(cuCtxGetCurrent)(&top) == CUDA_SUCCESS && top != nullptr;) {
    DRIVER(cuCtxPopCurrent_v2).or_throw(&top);
  }
  for (CUcontext each : contexts) DRIVER(cuCtxPushCurrent_v2).or_throw(each);
  if (std::optional mode = capture_mode_) DRIVER(cuThreadExchangeStreamCaptureMode).or_throw(&*mode);
  generation_ = driver::generation();
}

}  // namespace unstick::state
