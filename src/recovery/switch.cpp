#include "recovery/switch.hpp"

#include "launch/progress.hpp"
#include "recovery/poll.hpp"
#include "state/program.hpp"

namespace unstick::recovery {
namespace {

void prepare_contexts(const driver::Instance& next, bool is_healthy) {
  const std::vector<state::Context*> contexts = state::Context::all_active();
  try {
    for (state::Context* context : contexts) context->prepare_in(next);
  } catch (const driver::Failure&) {
    // A full GPU, or one in exclusive mode, has room only once the old contexts are gone.
    if (!is_healthy) return;
    for (state::Context* context : contexts) context->discard_prepared(next);
    throw;
  }
}

}  // namespace

CUresult drain(state::Context& context, std::chrono::seconds patience) {
  const state::Tick begun = launch::tick();
  const driver::ScopedContext scope(context.real());
  CUevent end = nullptr;
  CUresult result = driver::probe();
  if (result == CUDA_SUCCESS) result = DRIVER(cuEventCreate)(&end, CU_EVENT_DISABLE_TIMING);
  if (result != CUDA_SUCCESS) return result;
  result = DRIVER(cuCtxRecordEvent)(context.real(), end);
  if (result == CUDA_SUCCESS)
    poll(patience, [&] { return (result = DRIVER(cuEventQuery)(end)) != CUDA_ERROR_NOT_READY; });
  DRIVER(cuEventDestroy_v2)(end);
  if (result == CUDA_SUCCESS) context.schedule.all_finished.raise(begun);
  return result;
}

void switch_instance(bool is_healthy) {
  state::secure();
  const driver::Instance& next = driver::load_fresh();
  state::Context::apply_primary_flags(next);
  prepare_contexts(next, is_healthy);
  try {
    state::evict();
    driver::make_current(next);
    state::restore();
  } catch (const driver::Failure& failure) {
    throw Stranded(failure.code(), failure.what());
  } catch (const std::exception& failure) {
    throw Stranded(CUDA_ERROR_UNKNOWN, failure.what());
  }
}

}  // namespace unstick::recovery
