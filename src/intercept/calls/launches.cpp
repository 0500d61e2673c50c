#include "intercept/calls/launches.hpp"

#include "diagnose/audience.hpp"
#include "diagnose/evidence.hpp"
#include "diagnose/launch_details.hpp"
#include "intercept/call_errors.hpp"
#include "intercept/calls/collectives.hpp"
#include "intercept/calls/events.hpp"
#include "intercept/calls/fitted.hpp"
#include "intercept/calls/paced.hpp"
#include "lost_work/in_place.hpp"
#include "options/settings.hpp"
#include "recovery/runtime.hpp"

namespace unstick::intercept {
namespace {

namespace uncarried = objects::uncarried;

void mark_launched(objects::Kernel& kernel, objects::Context& context) {
  const bool is_new = !kernel.was_launched(context.device());
  kernel.mark_launched(context);
  if (is_new) recovery::runtime().worker.refresh_spare();
}

/// What only the first launch of a kernel needs. If this fails, so will the launch, whose error says why.
void read_parameter_layout(objects::Function& function) {
  caught([&] {
    function.kernel().parameters(function);
    return CUDA_SUCCESS;
  });
}

/// A blocking launch is timed from the call, so the kernel must not be compiled within it.
void load_beforehand(objects::Function& function, objects::Context& context) {
  caught([&] { return DRIVER(cuFuncLoad)(function.driver_handle_in(context)); });
}

void mark_events_recorded(const Site& site, const KernelLaunch& launch) {
  for (CUlaunchAttribute each : launch.demand.attributes) {
    const CUevent* app_side = event_in(each);
    if (objects::Event* event = app_side != nullptr ? registry<objects::Event>().find({*app_side}) : nullptr)
      mark_recorded_by_work(site, *event, objects::find_stream({launch.stream}, site.per_thread));
  }
}

bool may_overlap(const KernelLaunch& launch) {
  return std::any_of(launch.demand.attributes.begin(), launch.demand.attributes.end(), [](const auto& each) {
    return each.id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION &&
           each.value.programmaticStreamSerializationAllowed != 0;
  });
}

/// A launch in unstick's terms. The stream or the function is null if untracked.
struct Translation {
  Translation(const Site& site, const KernelLaunch& launch)
      : stream(objects::find_stream({launch.stream}, site.per_thread)),
        function(registry<objects::Function>().find({launch.function})) {
    entry.launch = {nullptr, launch.demand.grid, launch.demand.block};
    if (function == nullptr) return;
    function = &function->as_run_in(stream != nullptr ? &stream->context()
                                                      : objects::context_of_code_on(launch.stream));
    entry.launch.kernel = &function->kernel().name();
    const bool is_first = stream != nullptr && !function->kernel().was_launched(stream->context().device());
    entry.stands_out = function->kernel().is_outgrown_by(launch.demand.grid) || is_first;
    if (lost_work::blocks::are_followed()) {
      if (is_first) function->kernel().is_pytorchs = diagnose::calling_pytorch() != diagnose::Pytorch::none;
      entry.is_foreign = !function->kernel().is_pytorchs;
    }
    if (const auto* layout = function->kernel().known_parameters()) [[likely]] {
      __builtin_prefetch(layout->data());  // For `find_pointers`, once the driver has returned.
    } else {
      read_parameter_layout(*function);
    }
    if (stream != nullptr && diagnose::trace::is_on()) prepare_for_tracing(launch);
  }

  [[gnu::noinline]] void prepare_for_tracing(const KernelLaunch& launch) {
    if (diagnose::launches_block()) load_beforehand(*function, stream->context());
    entry.details =
        diagnose::details_of(*function, &stream->context(), launch.demand, launch.parameters, launch.extra);
  }

  objects::Stream* stream;
  objects::Function* function;
  objects::LaunchRecord entry;
};

/// Gives the driver the launch as the program asked for it, and keeps what a report would need. A function
/// that was untracked is tracked from then on, and put in `known`.
[[gnu::always_inline]] inline CUresult submit_whole(Site& site, const KernelLaunch& launch,
                                                    Translation& known, DriverLaunch in_driver) {
  auto& [stream, function, entry] = known;
  const objects::Arguments arguments(function, launch.parameters, launch.extra);
  const CUresult result = in_driver(function != nullptr ? function->driver_handle() : launch.function,
                                    arguments.parameters(), arguments.extra());
  if (result != CUDA_SUCCESS && !driver::is_sticky(result)) [[unlikely]] {
    mark_refused(site, result, launch.demand, function,
                 stream != nullptr ? &stream->context() : objects::Thread::self().active_context());
    return result;
  }
  if (function == nullptr && result == CUDA_SUCCESS) [[unlikely]] {
    function = objects::adopt_function(launch.function);
    if (function == nullptr) uncarried::taint(Kind::private_code, site.symbol.name());
  }
  if (function == nullptr) return result;
  entry.launch.kernel = &function->kernel().name();
  if (result == CUDA_SUCCESS || diagnose::launches_block())
    diagnose::find_pointers(function->kernel(), launch.parameters, launch.extra, entry.pointers);
  if (result == CUDA_SUCCESS && stream != nullptr && is_capturing(*stream)) [[unlikely]] {
    function->mark_in_graph();
    recovery::runtime().worker.refresh_spare();
  }
  return result;
}

[[gnu::noinline]] void record_foreign_launch(const objects::Kernel& kernel, const KernelLaunch& launch,
                                             objects::LaunchRecord& entry) {
  if (entry.launch.stamp == 0) {
    diagnose::find_pointers(kernel, launch.parameters, launch.extra, entry.pointers);
    lost_work::blocks::record_foreign_loss(entry.pointers);
  }
  if (!kernel.is_collective)
    lost_work::in_place::record_foreign_launch(kernel, launch.parameters, launch.extra);
}

}  // namespace

// Its steps are inlined by force: in so large a unit, the compiler has stopped inlining by itself.
CUresult launch_kernel(Site& site, const KernelLaunch& launch, DriverLaunch in_driver) {
  // Translate: find the objects behind the app handles.
  Translation known(site, launch);
  // A collective comes through here again, once its communicator has admitted it.
  if (known.function != nullptr && may_be_collective(known.function->kernel()) && known.stream != nullptr &&
      !launch.is_admitted_collective) [[unlikely]] {
    if (const auto communicator = communicator_of(known.function->kernel(), launch)) {
      KernelLaunch admitted = launch;
      admitted.is_admitted_collective = true;
      return launch_collective(site, *known.stream, *communicator,
                               [&] { return launch_kernel(site, admitted, in_driver); });
    }
  }
  const auto submit = [&]() __attribute__((always_inline)) {
    return submit_whole(site, launch, known, in_driver);
  };
  const auto as_launching = [&] {
    return Launching{site, launch, *known.function, *known.stream, known.entry, submit};
  };

  CUresult result = CUDA_SUCCESS;
  slicing::Pacer* pacer = known.function != nullptr ? pacer_for(site, known.stream) : nullptr;
  if (pacer != nullptr) [[unlikely]] {
    // Pace or slice. Waiting for room takes time, so `launch_paced` admits, submits and records after that.
    result = launch_paced(as_launching(), *pacer);
  } else {
    // Admit. A launch behind lost work gets the error, or is dropped and returns success.
    StreamWork work(site, known.stream);
    if (work.admit(result)) {
      work.begin_launch(known.entry, may_overlap(launch));
      // Submit, between markers if tracing is on, and record where the launch lies on its stream.
      result = work.record(traced(known.stream, known.entry, submit), &known.entry);
    }
  }
  if (known.function == nullptr || known.stream == nullptr) return result;

  // Under --fit, a launch that the driver has refused is tried again in another form.
  if (site.refusal && options::settings().fit) [[unlikely]] {
    result = launch_fitted(as_launching(), result);
  }
  const bool was_queued = known.entry.launch.stamp != 0;
  if (was_queued) mark_launched(known.function->kernel(), known.stream->context());
  if (known.entry.is_foreign && (was_queued || result == CUDA_SUCCESS || site.is_lost_work_error))
      [[unlikely]] {
    record_foreign_launch(known.function->kernel(), launch, known.entry);
  }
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
      launch_kernel(target.site, launch, [&](CUfunction driver_side, void** values, void** packed) {
        return target.raw(Argument<const CUlaunchConfig*>(config, target.site).driver_side, driver_side,
                          values, packed);
      });
  if (result == CUDA_SUCCESS || target.site.is_lost_work_error) mark_events_recorded(target.site, launch);
  return result;
}

}  // namespace unstick::intercept
