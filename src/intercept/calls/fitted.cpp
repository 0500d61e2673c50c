#include "intercept/calls/fitted.hpp"

#include <fmt/core.h>

#include "intercept/calls/paced.hpp"
#include "report/repeats.hpp"

namespace unstick::intercept {
namespace {

/// The attribute stays, as if the program had set it: a graph may come to rely on it.
void opt_in(objects::Function& function, objects::Context& context, int bytes) {
  objects::Kernel& kernel = function.kernel();
  constexpr CUfunction_attribute attribute = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
  const auto set = [&kernel, &context, bytes] {
    DRIVER(cuFuncSetAttribute).or_throw(kernel.look_up(&context), attribute, bytes);
  };
  set();
  kernel.settings.remember({&driver::symbol<"cuFuncSetAttribute">, attribute, &context}, set);
}

/// Adds to `actions` what was done. Throws `slicing::NoVariant` or `driver::Failure`.
CUresult fit(const Launching& launching, std::vector<std::string>& actions) {
  const auto& [site, given, function, stream, entry, as_given] = launching;
  objects::Context& context = stream.context();
  const diagnose::Attempted& demand = given.demand;
  const driver::RelaxedCapture relaxed;
  CUfunction original = function.driver_handle_in(context);
  if (demand.shared_bytes >
      objects::function_attribute(original, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES)) {
    opt_in(function, context, static_cast<int>(std::min<unsigned>(demand.shared_bytes, INT32_MAX)));
    actions.push_back(fmt::format("opted in to {} bytes of dynamic shared memory", demand.shared_bytes));
  }

  const uint64_t threads = report::volume_of(demand.block);
  std::optional<unsigned> registers;
  if (threads > objects::function_attribute(original, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK)) {
    registers = std::min(diagnose::registers_for(threads, context.device()), 255U);
    actions.push_back(fmt::format("compiled it again with at most {} registers", *registers));
  }
  const bool is_too_long = std::max(demand.grid[1], demand.grid[2]) > longest_in_y(context.device());
  if (is_too_long) actions.emplace_back("ran its grid as ranges of blocks, each with its own index");
  slicing::Pacer* pacer = slicing::Pacer::of(context);
  if (!registers && !is_too_long) {
    if (pacer != nullptr) return launch_paced(launching, *pacer);
    return queue_launch(site, &stream, entry,
                        [&] { return traced(&launching.stream, launching.entry, launching.as_given); });
  }

  const objects::Arguments arguments(&function, given.parameters, given.extra);
  std::optional<std::vector<void*>> values = one_by_one(launching, arguments);
  const slicing::NoVariant otherwise{{"other", "the driver would refuse it for another reason too", ""}};
  if (!values) throw slicing::NoVariant(otherwise);
  slicing::Job job{function, stream, demand, std::move(*values),
                   slicing::occupancy_of(original, demand, context.device())};
  if (!has_good_grid(job, INT32_MAX)) throw slicing::NoVariant(otherwise);
  const std::shared_ptr<const slicing::Variant> variant = slicing::variant_for(job, registers);

  job.occupancy = slicing::occupancy_of(variant->function, demand, context.device());
  if (job.occupancy.wave == 0) throw slicing::NoVariant(otherwise);
  make_forecast(job);
  if (pacer != nullptr) pacer->wait_for_room(stream, {});
  return queue_sliced(launching, job, *variant, pacer);
}

}  // namespace

CUresult launch_fitted(const Launching& launching, CUresult result) {
  const std::shared_ptr<report::Event> refused = launching.site.refusal;
  const std::string& cause = refused->refusal.cause;
  if (cause != "registers" && cause != "shared_memory" && cause != "grid_size") return result;
  const objects::InContext in_its_context(launching.stream.context());
  std::vector<std::string> actions;
  const std::optional<report::Refusal> obstacle = why_not([&] {
    if (is_capturing(launching.stream)) throw slicing::NoVariant{{"other", "it is being captured", ""}};
    result = fit(launching, actions);
  });
  if (obstacle) refused->advice = "another way than --fit, since " + obstacle->reason;
  if (result != CUDA_SUCCESS) return result;

  launching.site.refusal = nullptr;
  refused->kind = report::Event::Kind::launch_fitted;
  for (const std::string& each : actions) refused->action += (refused->action.empty() ? "" : "; ") + each;
  report::publish_or_count(*refused);
  return result;
}

}  // namespace unstick::intercept
