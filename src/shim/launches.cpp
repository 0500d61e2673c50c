#include "shim/launches.hpp"

#include "launch/evidence.hpp"
#include "options/settings.hpp"
#include "recovery/keeper.hpp"
#include "shim/complaints.hpp"
#include "shim/events.hpp"
#include "shim/fitted.hpp"
#include "shim/paced.hpp"
#include "state/host_work.hpp"

namespace unstick::shim {
namespace {

namespace uncarried = state::uncarried;
namespace host_work = state::host_work;

void note_launched(state::Kernel& kernel, state::Context& context) {
  const bool is_new = !kernel.was_launched(context.device());
  kernel.note_launched(context);
  if (is_new) recovery::keeper::note_change();
}

/// What only the first launch of a kernel needs. If it fails, so will the launch, and that says why.
void get_to_know(state::Function& function) {
  caught([&] {
    function.kernel().parameters(function);
    return CUDA_SUCCESS;
  });
}

/// A blocking launch is timed from the call, so the kernel must not be compiled within it.
void load_beforehand(state::Function& function, state::Context& context) {
  caught([&] { return DRIVER(cuFuncLoad)(function.real_in(context)); });
}

void note_records(const Site& site, const KernelLaunch& launch) {
  for (CUlaunchAttribute each : launch.demand.attributes) {
    const CUevent* held = event_in(each);
    if (state::Event* event = held != nullptr ? registry<state::Event>().find({*held}) : nullptr)
      note_recorded_by_work(site, *event, state::Stream::find({launch.stream}, site.per_thread));
  }
}

}  // namespace

CUresult launch_kernel(Site& site, const KernelLaunch& launch,
                       FunctionRef<CUresult(CUfunction, void**, void**)> submit) {
  state::Stream* stream = state::Stream::find({launch.stream}, site.per_thread);
  state::Function* function = registry<state::Function>().find({launch.function});
  if (function != nullptr)
    function = &function->as_run_in(stream != nullptr ? &stream->context()
                                                      : state::context_of_code_on(launch.stream));
  state::Footprint footprint;
  footprint.launch = {function != nullptr ? &function->kernel().name() : nullptr, launch.demand.grid,
                      launch.demand.block};
  if (function != nullptr && function->kernel().known_parameters() == nullptr) [[unlikely]] {
    get_to_know(*function);
  }
  if (function != nullptr && stream != nullptr && launch::trace::is_on() && launch::launches_block())
    load_beforehand(*function, stream->context());

  const auto in_driver = [&] {
    const state::Arguments arguments(function, launch.parameters, launch.extra);
    const CUresult result = submit(function != nullptr ? function->real() : launch.function,
                                   arguments.parameters(), arguments.extra());
    if (result != CUDA_SUCCESS && !driver::is_sticky(result)) [[unlikely]] {
      note_refused(site, result, launch.demand, function,
                   stream != nullptr ? &stream->context() : state::Thread::self().active_context());
      return result;
    }
    if (function == nullptr && result == CUDA_SUCCESS) [[unlikely]] {
      function = state::adopt_function(launch.function);
      if (function == nullptr) uncarried::taint(Kind::private_code, site.symbol.name());
    }
    if (function == nullptr) return result;
    footprint.launch.kernel = &function->kernel().name();
    if (result == CUDA_SUCCESS || launch::launches_block())
      launch::find_pointers(function->kernel(), launch.parameters, launch.extra, footprint.pointers);
    if (result == CUDA_SUCCESS && stream != nullptr && is_capturing(*stream)) [[unlikely]] {
      function->note_in_graph();
      recovery::keeper::note_change();
    }
    return result;
  };
  CUresult result = CUDA_SUCCESS;
  if (launch::Pacer* pacer = pacer_for(site, stream); pacer != nullptr && function != nullptr) [[unlikely]] {
    result = launch_paced({site, launch, *function, *stream, footprint, in_driver}, *pacer);
  } else {
    result = queue_launch(site, stream, footprint, [&] { return traced(stream, footprint, in_driver); });
  }
  if (site.refusal && function != nullptr && stream != nullptr && options::settings().fit) [[unlikely]] {
    result = launch_fitted({site, launch, *function, *stream, footprint, in_driver}, result);
  }
  if (function != nullptr && footprint.launch.stamp != 0)
    note_launched(function->kernel(), stream->context());
  return result;
}

CUresult Launches::run(Target<const CUlaunchConfig*, CUfunction, void**, void**> target,
                       const CUlaunchConfig* config, CUfunction function, void** parameters, void** extra) {
  if (config == nullptr) return target(config, function, parameters, extra);
  KernelLaunch launch{function,
                      config->hStream,
                      {{{config->gridDimX, config->gridDimY, config->gridDimZ},
                        {config->blockDimX, config->blockDimY, config->blockDimZ},
                        config->sharedMemBytes}},
                      parameters,
                      extra};
  if (config->attrs != nullptr) launch.demand.attributes = {config->attrs, config->numAttrs};
  for (const CUlaunchAttribute& each : launch.demand.attributes) {
    const auto& cluster = each.value.clusterDim;
    if (each.id == CU_LAUNCH_ATTRIBUTE_COOPERATIVE)
      launch.demand.is_cooperative = each.value.cooperative != 0;
    if (each.id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION)
      launch.demand.cluster = {cluster.x, cluster.y, cluster.z};
  }
  const CUresult result =
      launch_kernel(target.site, launch, [&](CUfunction real, void** values, void** packed) {
        return target.raw(Argument<const CUlaunchConfig*>(config, target.site).real, real, values, packed);
      });
  if (result == CUDA_SUCCESS || target.site.told) note_records(target.site, launch);
  return result;
}

namespace {

/// Unlike other work it is queued again after a recovery, since its ticket lets it run once at most.
CUresult queue_host_work(state::Stream& stream, host_work::Work work,
                         FunctionRef<CUresult(void*)> in_driver) {
  const state::Tick begun = launch::tick();
  work.position = {stream.timeline(), begun};
  uint64_t ticket = 0;
  const CUresult result =
      host_work::submit(work, [&](void* given) { return ticket = address_of(given), in_driver(given); });
  if (result != CUDA_SUCCESS) return result;
  // Stamped just before its own tick, so that it covers itself when it runs.
  launch::note_work(*stream.timeline(), begun, begun - 1);
  launch::Queuer::self().ended_with = {work.function, ticket};
  return result;
}

template <class... Mode>
CUresult queue_host_function(Target<CUstream, CUhostFn, void*, Mode...> target, CUstream stream,
                             CUhostFn function, void* data, Mode... mode) {
  state::Stream* known = state::Stream::find({stream}, target.site.per_thread);
  if (known == nullptr || function == nullptr || is_capturing(*known))
    return target(stream, function, data, mode...);
  const MayHoldUp may_hold_up(known);
  target.site.is_work = target.site.only_reads = true;
  if (const auto turned_away = admit_host_work(target.site, *known->timeline(), function, data))
    return *turned_away;
  CUstream real = Argument<CUstream>(stream, target.site).real;
  return queue_host_work(*known, {.function = function, .data = data}, [&](void* ticket) {
    return target.raw(real, host_work::run_function, ticket, mode...);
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
  state::Stream* known = state::Stream::find({stream}, target.site.per_thread);
  if (known == nullptr || callback == nullptr) return target(stream, callback, data, flags);
  // A callback always runs, and is given the error of the work before it.
  CUresult status = launch::Custody::current_loss();
  if (status == CUDA_SUCCESS) {
    status = static_cast<CUresult>(launch::tracker().give_to_callback(
        known->timeline()->marks, launch::Queuer::self().marks, target.site.began));
  }
  CUstream real = Argument<CUstream>(stream, target.site).real;
  const MayHoldUp may_hold_up(known);
  return queue_host_work(
      *known, {.callback = callback, .data = data, .held = stream, .status = status},
      [&](void* ticket) { return target.raw(real, host_work::run_callback, ticket, flags); });
}

}  // namespace unstick::shim
