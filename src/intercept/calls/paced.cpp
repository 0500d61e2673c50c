#include "intercept/calls/paced.hpp"

#include "slicing/forecast.hpp"

namespace unstick::intercept {
namespace {

using report::Refusal;
using slicing::Duration;
using slicing::Pacer;

/// What is needed to time a launch that is left whole.
struct Whole {
  std::shared_ptr<objects::Timings> timings;
  const std::string* kernel = nullptr;
  objects::Sizes sizes = {};
  uint64_t waves = 1;
  std::optional<Duration> forecast = std::nullopt;
  bool is_cooperative = false;
  std::optional<Refusal> obstacle = std::nullopt;  ///< Why a try at slicing failed.

  /// Nothing if the launch was only expected to be short; then the next will be sliced.
  std::optional<Refusal> why() const {
    constexpr const char* less = "giving each launch less to do";
    if (kernel == nullptr)
      return Refusal{"graph", "it is a graph, whose kernels are left as they are", "several smaller graphs"};
    if (is_cooperative)
      return Refusal{"cooperative", "the blocks of a cooperative launch must all run at once", less};
    if (obstacle || waves > 1) return obstacle;
    return Refusal{"one_wave",
                   "its whole grid fits on the GPU at once, so its blocks may wait for each other",
                   std::string(less) + ", or spreading the work over many more blocks"};
  }
};

CUresult queue_whole(Site& site, objects::Stream& stream, objects::LaunchRecord& entry, Pacer& pacer,
                     Whole whole, FunctionRef<CUresult()> as_given) {
  const auto submit = [&] { return traced(&stream, entry, as_given); };
  if (diagnose::trace::is_timing()) {
    const Refusal why = whole.why().value_or(Refusal{"", "its earlier launches were short", ""});
    entry.why_whole = &objects::interned(why.fix.empty() ? why.reason : why.reason + "; try " + why.fix);
  }
  const std::optional<Duration> expected =
      whole.forecast ? std::optional(*whole.forecast * whole.waves) : std::nullopt;
  // Timing costs as much as a brief launch does, and the driver's own queue holds only a thousand of them.
  if (expected && *expected < pacer.budget / 1000 && ++whole.timings->brief_launches % 16 != 0)
    return queue_launch(site, &stream, entry, submit);

  const Duration weight = pacer.weight_of(expected);
  pacer.wait_for_room(stream, weight);
  const auto finished = [whole = std::move(whole), device = stream.context().device(),
                         budget = pacer.budget](Duration time) {
    slicing::learn(*whole.timings, whole.sizes, time / whole.waves);
    if (const std::optional<Refusal> why = time > budget ? whole.why() : std::nullopt)
      slicing::report_not_sliced(*whole.timings, whole.kernel, device, time, budget, *why);
  };
  return queue_launch(site, &stream, entry, [&] {
    return is_capturing(stream) ? submit() : pacer.time(stream, weight, finished, submit).result;
  });
}

}  // namespace

CUresult launch_paced(const Launching& launching, Pacer& pacer) {
  objects::Function& function = launching.function;
  objects::Stream& stream = launching.stream;
  const diagnose::Attempted& demand = launching.launch.demand;
  const objects::InContext in_its_context(stream.context());
  const objects::Arguments arguments(&function, launching.launch.parameters, launching.launch.extra);
  Whole whole{function.kernel().timings, &function.kernel().name()};
  std::optional<CUresult> sliced;
  whole.obstacle = why_not([&] {
    std::optional<std::vector<void*>> values = one_by_one(launching, arguments);
    if (!values) return;
    slicing::Job job{function, stream, demand, std::move(*values),
                     slicing::usual_occupancy(function, demand, stream.context())};
    make_forecast(job);
    whole.sizes = job.sizes;
    whole.forecast = job.forecast;
    whole.waves = slicing::waves_of(demand, job.occupancy);
    if (whole.waves == 1 || (job.forecast && *job.forecast * whole.waves <= pacer.budget)) return;
    // A launch that the driver would refuse must reach the driver unchanged.
    const CUdevice device = stream.context().device();
    job.occupancy = slicing::occupancy_of(function.driver_handle_in(stream.context()), demand, device);
    if (job.occupancy.wave == 0 || !has_good_grid(job, longest_in_y(device))) return;
    const std::shared_ptr<const slicing::Variant> variant = slicing::variant_for(job, std::nullopt);
    pacer.wait_for_room(stream, pacer.weight_of(std::nullopt));
    sliced = queue_sliced(launching, job, *variant, &pacer);
  });
  if (sliced) return *sliced;

  whole.is_cooperative = demand.is_cooperative;
  return queue_whole(launching.site, stream, launching.entry, pacer, std::move(whole), launching.as_given);
}

CUresult launch_graph_paced(Site& site, objects::Stream& stream, objects::Executable& graph,
                            objects::LaunchRecord& entry, Pacer& pacer, FunctionRef<CUresult()> as_given) {
  const objects::InContext in_its_context(stream.context());
  const Whole whole{.timings = graph.timings, .forecast = slicing::forecast(*graph.timings, {})};
  return queue_whole(site, stream, entry, pacer, whole, as_given);
}

}  // namespace unstick::intercept
