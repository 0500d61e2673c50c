#include "shim/paced.hpp"

#include <fmt/core.h>

#include "launch/evidence.hpp"
#include "launch/forecast.hpp"
#include "launch/slices.hpp"
#include "report/repeats.hpp"

namespace unstick::shim {
namespace {

using launch::Duration;
using launch::Pacer;
using report::Refusal;

/// The arguments. Nothing if the driver might refuse them, or the function.
std::optional<std::vector<void*>> one_by_one(const Launching& launching, const state::Arguments& arguments) {
  const state::Context* home = launching.function.context();
  if (home != nullptr && home != &launching.stream.context()) return std::nullopt;
  const std::vector<state::Kernel::Parameter>* layout = launching.function.kernel().known_parameters();
  void** const separate = arguments.parameters();
  if (layout == nullptr || (separate != nullptr && arguments.extra() != nullptr)) return std::nullopt;
  const std::string_view packed = state::packed_in(arguments.extra());
  if (packed.size() > (layout->empty() ? 0 : round_up(layout->back().offset + layout->back().size, 16)))
    return std::nullopt;
  std::vector<void*> values;
  for (const auto& [offset, size] : *layout) {
    if (separate != nullptr ? separate[values.size()] == nullptr : offset + size > packed.size())
      return std::nullopt;
    values.push_back(separate != nullptr ? separate[values.size()]
                                         : const_cast<char*>(packed.data()) + offset);
  }
  return values;
}

/// `longest` is for y and z. The count of its blocks must fit in a word, too.
bool has_good_grid(const launch::Job& job, uint64_t longest) {
  const report::Shape& grid = job.launch.grid;
  uint64_t blocks = 1;
  for (int axis = 0; axis < 3; ++axis) {
    if (grid[axis] == 0 || grid[axis] > (axis == 0 ? INT32_MAX : longest) ||
        grid[axis] % job.footing.cluster[axis] != 0 || __builtin_mul_overflow(blocks, grid[axis], &blocks)) {
      return false;
    }
  }
  return true;
}

uint64_t longest_in_y(CUdevice device) {
  return driver::attribute_of(device, CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y);
}

void make_forecast(launch::Job& job) {
  job.sizes = launch::sizes_of(job.launch, job.footing, job.function.kernel(), job.arguments);
  job.forecast = launch::forecast(*job.function.kernel().timings, job.sizes);
}

/// What is needed to time a launch that is left whole.
struct Whole {
  std::shared_ptr<state::Timings> timings;
  const std::string* kernel = nullptr;
  state::Sizes sizes = {};
  uint64_t waves = 1;
  std::optional<Duration> forecast = std::nullopt;
  bool is_cooperative = false;
  std::optional<Refusal> obstacle = std::nullopt;  ///< What a try at slicing it has met.

  /// Nothing if it was only expected to be short; then the next will be sliced.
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

CUresult queue_whole(Site& site, state::Stream& stream, state::Footprint& footprint, Pacer& pacer,
                     Whole whole, FunctionRef<CUresult()> as_given) {
  const auto submit = [&] { return traced(&stream, footprint, as_given); };
  const std::optional<Duration> expected =
      whole.forecast ? std::optional(*whole.forecast * whole.waves) : std::nullopt;
  // Timing costs as much as a brief launch does, and the driver's own queue holds only a thousand of them.
  if (expected && *expected < pacer.budget / 1000 && ++whole.timings->brief_launches % 16 != 0)
    return queue_launch(site, &stream, footprint, submit);

  const Duration weight = pacer.weight_of(expected);
  pacer.wait_for_room(stream, weight);
  const auto finished = [whole = std::move(whole), device = stream.context().device(),
                         budget = pacer.budget](Duration time) {
    launch::learn(*whole.timings, whole.sizes, time / whole.waves);
    if (const std::optional<Refusal> why = time > budget ? whole.why() : std::nullopt)
      launch::report_not_sliced(*whole.timings, whole.kernel, device, time, budget, *why);
  };
  return queue_launch(site, &stream, footprint, [&] {
    return is_capturing(stream) ? submit() : pacer.time(stream, weight, finished, submit).result;
  });
}

/// Throws `state::NoVariant` if none of it has been queued.
CUresult queue_sliced(const Launching& launching, const launch::Job& job, const state::Variant& variant,
                      Pacer* pacer) {
  const launch::Turn alone(*launching.stream.timeline(), launch::Turn::Alone());
  if (!alone.is_held())
    throw state::NoVariant{
        {"other", "another thread was in a blocking call on its stream", "a stream for each thread"}};
  launch::find_pointers(job.function.kernel(), launching.launch.parameters, launching.launch.extra,
                        launching.footprint.pointers);
  if (is_capturing(launching.stream)) throw state::NoVariant{{"other", "it is being captured", ""}};
  std::optional<CUresult> result;
  const CUresult queued = queue_launch(launching.site, &launching.stream, launching.footprint, [&] {
    result = launch::queue_slices(job, variant, pacer, launching.footprint);
    if (!result)
      throw state::NoVariant{
          {"other", "its new form could not be launched", "launching it in smaller pieces"}};
    // What has been queued must be accounted for, like any other work.
    return *result == launch::ran_in_part ? CUDA_SUCCESS : *result;
  });
  return result.value_or(queued);
}

/// Has `attempt` run, and returns why it gave up if it did. Only a fault stays an exception.
std::optional<Refusal> why_not(FunctionRef<void()> attempt) {
  try {
    attempt();
    return std::nullopt;
  } catch (const state::NoVariant& none) {
    return none.why;
  } catch (const driver::Failure& failure) {
    if (driver::is_sticky(failure.code())) throw;
    return Refusal{"other", failure.what(), "launching it in smaller pieces"};
  }
}

class InItsContext {
 public:
  explicit InItsContext(state::Stream& stream) {
    if (state::Thread::self().context() != &stream.context()) scope_.emplace(stream.context().real());
  }

 private:
  std::optional<driver::ScopedContext> scope_;
};

/// The attribute stays, as if the program had set it: a graph may come to rely on it.
void opt_in(state::Function& function, state::Context& context, int bytes) {
  state::Kernel& kernel = function.kernel();
  constexpr CUfunction_attribute attribute = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
  const auto set = [&kernel, &context, bytes] {
    DRIVER(cuFuncSetAttribute).or_throw(kernel.look_up(&context), attribute, bytes);
  };
  set();
  kernel.settings.remember({&driver::symbol<"cuFuncSetAttribute">, attribute, &context}, set);
}

/// Adds to `actions` what it has done. Throws `state::NoVariant` or `driver::Failure`.
CUresult fit(const Launching& launching, std::vector<std::string>& actions) {
  const auto& [site, given, function, stream, footprint, as_given] = launching;
  state::Context& context = stream.context();
  const launch::Attempted& demand = given.demand;
  const driver::RelaxedCapture relaxed;
  CUfunction original = function.real_in(context);
  if (demand.shared_bytes >
      state::function_attribute(original, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES)) {
    opt_in(function, context, static_cast<int>(std::min<unsigned>(demand.shared_bytes, INT32_MAX)));
    actions.push_back(fmt::format("opted in to {} bytes of dynamic shared memory", demand.shared_bytes));
  }

  const uint64_t threads = uint64_t{demand.block[0]} * demand.block[1] * demand.block[2];
  std::optional<unsigned> registers;
  if (threads > state::function_attribute(original, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK)) {
    registers = std::min(launch::registers_for(threads, context.device()), 255U);
    actions.push_back(fmt::format("compiled it again with at most {} registers", *registers));
  }
  const bool is_too_long = std::max(demand.grid[1], demand.grid[2]) > longest_in_y(context.device());
  if (is_too_long) actions.emplace_back("ran its grid as ranges of blocks, each with its own index");
  Pacer* pacer = Pacer::of(context);
  if (!registers && !is_too_long) {
    if (pacer != nullptr) return launch_paced(launching, *pacer);
    return queue_launch(site, &stream, footprint,
                        [&] { return traced(&launching.stream, launching.footprint, launching.as_given); });
  }

  const state::Arguments arguments(&function, given.parameters, given.extra);
  std::optional<std::vector<void*>> values = one_by_one(launching, arguments);
  const state::NoVariant otherwise{{"other", "the driver would refuse it for another reason too", ""}};
  if (!values) throw state::NoVariant(otherwise);
  launch::Job job{function, stream, demand, std::move(*values),
                  launch::footing_of(original, demand, context.device())};
  if (!has_good_grid(job, INT32_MAX)) throw state::NoVariant(otherwise);
  const std::shared_ptr<const state::Variant> variant = launch::variant_for(job, registers);

  job.footing = launch::footing_of(variant->function, demand, context.device());
  if (job.footing.wave == 0) throw state::NoVariant(otherwise);
  make_forecast(job);
  if (pacer != nullptr) pacer->wait_for_room(stream, {});
  return queue_sliced(launching, job, *variant, pacer);
}

}  // namespace

CUresult launch_paced(const Launching& launching, Pacer& pacer) {
  state::Function& function = launching.function;
  state::Stream& stream = launching.stream;
  const launch::Attempted& demand = launching.launch.demand;
  const InItsContext in_its_context(stream);
  const state::Arguments arguments(&function, launching.launch.parameters, launching.launch.extra);
  Whole whole{function.kernel().timings, &function.kernel().name()};
  std::optional<CUresult> sliced;
  whole.obstacle = why_not([&] {
    std::optional<std::vector<void*>> values = one_by_one(launching, arguments);
    if (!values) return;
    launch::Job job{function, stream, demand, std::move(*values),
                    launch::usual_footing(function, demand, stream.context())};
    make_forecast(job);
    whole.sizes = job.sizes;
    whole.forecast = job.forecast;
    whole.waves = launch::waves_of(demand, job.footing);
    if (whole.waves == 1 || (job.forecast && *job.forecast * whole.waves <= pacer.budget)) return;
    // A launch that the driver would refuse must go to it as it is.
    const CUdevice device = stream.context().device();
    job.footing = launch::footing_of(function.real_in(stream.context()), demand, device);
    if (job.footing.wave == 0 || !has_good_grid(job, longest_in_y(device))) return;
    const std::shared_ptr<const state::Variant> variant = launch::variant_for(job, std::nullopt);
    pacer.wait_for_room(stream, pacer.weight_of(std::nullopt));
    sliced = queue_sliced(launching, job, *variant, &pacer);
  });
  if (sliced) return *sliced;

  whole.is_cooperative = demand.is_cooperative;
  return queue_whole(launching.site, stream, launching.footprint, pacer, std::move(whole),
                     launching.as_given);
}

CUresult launch_graph_paced(Site& site, state::Stream& stream, state::Executable& graph,
                            state::Footprint& footprint, Pacer& pacer, FunctionRef<CUresult()> as_given) {
  const InItsContext in_its_context(stream);
  const Whole whole{.timings = graph.timings, .forecast = launch::forecast(*graph.timings, {})};
  return queue_whole(site, stream, footprint, pacer, whole, as_given);
}

CUresult launch_fitted(const Launching& launching, CUresult result) {
  const std::shared_ptr<report::Event> refused = launching.site.refusal;
  const std::string& cause = refused->refusal.cause;
  if (cause != "registers" && cause != "shared_memory" && cause != "grid_size") return result;
  const InItsContext in_its_context(launching.stream);
  std::vector<std::string> actions;
  const std::optional<Refusal> obstacle = why_not([&] {
    if (is_capturing(launching.stream)) throw state::NoVariant{{"other", "it is being captured", ""}};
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

}  // namespace unstick::shim
