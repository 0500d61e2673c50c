#include "intercept/calls/host_functions.hpp"

#include "recovery/host_work.hpp"

namespace unstick::intercept {
namespace {

namespace host_work = recovery::host_work;

/// Unlike other work a host function is queued again after a recovery: its ticket lets it run only once.
CUresult queue_host_work(objects::Stream& stream, host_work::Work work,
                         FunctionRef<CUresult(void*)> in_driver) {
  const objects::Tick begun = lost_work::tick();
  work.position = {stream.timeline(), begun};
  uint64_t ticket = 0;
  const CUresult result =
      host_work::submit(work, [&](void* given) { return ticket = address_of(given), in_driver(given); });
  if (result != CUDA_SUCCESS) return result;
  // Stamped just before its own tick, so that the host function's running confirms the function too.
  lost_work::record_work(*stream.timeline(), begun, begun - 1);
  lost_work::Queuer::self().ended_with = {work.function, ticket};
  return result;
}

template <class... Mode>
CUresult queue_host_function(Target<CUstream, CUhostFn, void*, Mode...> target, CUstream stream,
                             CUhostFn function, void* data, Mode... mode) {
  objects::Stream* known = objects::find_stream({stream}, target.site.per_thread);
  if (known == nullptr || function == nullptr || is_capturing(*known))
    return target(stream, function, data, mode...);
  const MayHoldUp may_hold_up(known);
  target.site.is_work = target.site.only_reads = true;
  if (const auto rejected = admit_host_work(target.site, *known->timeline(), function, data))
    return *rejected;
  CUstream driver_side = Argument<CUstream>(stream, target.site).driver_side;
  return queue_host_work(*known, {.function = function, .data = data}, [&](void* ticket) {
    return target.raw(driver_side, host_work::run_function, ticket, mode...);
  });
}

}  // namespace

CUresult launch_host_function(Target<CUstream, CUhostFn, void*> target, CUstream stream, CUhostFn function,
                              void* data) {
  return queue_host_function(target, stream, function, data);
}

CUresult launch_host_function_in_mode(Target<CUstream, CUhostFn, void*, unsigned> target, CUstream stream,
                                      CUhostFn function, void* data, unsigned mode) {
  return queue_host_function(target, stream, function, data, mode);
}

CUresult add_callback(Target<CUstream, CUstreamCallback, void*, unsigned> target, CUstream stream,
                      CUstreamCallback callback, void* data, unsigned flags) {
  objects::Stream* known = objects::find_stream({stream}, target.site.per_thread);
  if (known == nullptr || callback == nullptr) return target(stream, callback, data, flags);
  // A callback always runs, and is given the error of the work before it.
  CUresult status = lost_work::AttemptScope::current_loss();
  if (status == CUDA_SUCCESS) {
    status = static_cast<CUresult>(lost_work::tracker().give_to_callback(
        known->timeline()->marks, lost_work::Queuer::self().marks, target.site.began));
  }
  CUstream driver_side = Argument<CUstream>(stream, target.site).driver_side;
  const MayHoldUp may_hold_up(known);
  return queue_host_work(
      *known, {.callback = callback, .data = data, .app_side = stream, .status = status},
      [&](void* ticket) { return target.raw(driver_side, host_work::run_callback, ticket, flags); });
}

}  // namespace unstick::intercept
