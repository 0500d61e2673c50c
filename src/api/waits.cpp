#include "api/waits.hpp"

#include "diagnose/audience.hpp"
#include "objects/core/thread.hpp"

namespace unstick::api {
namespace {

/// Null if the stream has been destroyed.
CUstream stream_of(const objects::Timeline& timeline, objects::Context& context) {
  if (&timeline == context.progress.legacy.get()) return CU_STREAM_LEGACY;
  for (const auto& each : objects::registry<objects::Stream>().all()) {
    if (each->timeline().get() == &timeline) return each->app_handle().value;
  }
  return objects::Thread::self().default_stream(context).timeline().get() == &timeline ? CU_STREAM_PER_THREAD
                                                                                       : nullptr;
}

CUresult wait_within(objects::Context& context, CUstream stream) {
  const diagnose::OwnCalls checked;
  if (const CUresult result = cuCtxPushCurrent_v2(context.app_handle().value); result != CUDA_SUCCESS)
    return result;
  const CUresult result = stream != nullptr ? cuStreamSynchronize(stream) : cuCtxSynchronize();
  CUcontext popped = nullptr;
  cuCtxPopCurrent_v2(&popped);
  return result;
}

}  // namespace

CUresult wait_for(objects::Context& context) { return wait_within(context, nullptr); }

// The whole context is the last resort, since that waits for other threads' work and ends their captures.
CUresult wait_for(const objects::Timeline& timeline, objects::Context& context) {
  return wait_within(context, stream_of(timeline, context));
}

}  // namespace unstick::api
