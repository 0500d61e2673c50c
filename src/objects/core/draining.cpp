#include "objects/core/draining.hpp"

#include "objects/core/clock.hpp"
#include "objects/core/thread.hpp"
#include "support/poll.hpp"

namespace unstick::objects {

CUresult finish_work(Context& context) {
  const Tick begun = tick();
  const InContext in_it(context);
  const CUresult result = DRIVER(cuCtxSynchronize)();
  if (result == CUDA_SUCCESS) context.progress.all_finished.raise(begun);
  return result;
}

CUresult drain(Context& context, FunctionRef<CUresult(CUevent)> wait) {
  CUevent end = nullptr;
  CUresult result = DRIVER(cuEventCreate)(&end, CU_EVENT_DISABLE_TIMING);
  if (result != CUDA_SUCCESS) return result;
  const std::shared_ptr<void> destroys(nullptr, [&](void*) { DRIVER(cuEventDestroy_v2)(end); });
  result = DRIVER(cuCtxRecordEvent)(context.driver_handle(), end);
  return result == CUDA_SUCCESS ? wait(end) : result;
}

CUresult drain(Context& context, std::chrono::seconds patience) {
  const Tick begun = tick();
  const driver::ScopedContext scope(context.driver_handle());
  if (const CUresult health = driver::probe(); health != CUDA_SUCCESS) return health;
  return drain(context, [&](CUevent end) {
    CUresult result = CUDA_SUCCESS;
    poll(patience, [&] { return (result = DRIVER(cuEventQuery)(end)) != CUDA_ERROR_NOT_READY; });
    if (result == CUDA_SUCCESS) context.progress.all_finished.raise(begun);
    return result;
  });
}

}  // namespace unstick::objects
