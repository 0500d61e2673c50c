#include "slicing/slices.hpp"

#include "diagnose/callers.hpp"
#include "diagnose/symbols.hpp"
#include "diagnose/trace.hpp"
#include "report/publish.hpp"
#include "report/repeats.hpp"
#include "report/words.hpp"
#include "slicing/forecast.hpp"
#include "slicing/ptx/slice.hpp"
#include "slicing/slice_plan.hpp"
#include "support/bytes.hpp"

namespace unstick::slicing {
namespace {

constexpr uint64_t longest_grid = INT32_MAX;

/// The attributes that each slice is to have. An attribute that only lets a launch start early is left out.
std::vector<CUlaunchAttribute> attributes_of(const Job& job) {
  std::vector<CUlaunchAttribute> kept;
  for (const CUlaunchAttribute& each : job.launch.attributes) {
    switch (each.id) {
      case CU_LAUNCH_ATTRIBUTE_ACCESS_POLICY_WINDOW:
      case CU_LAUNCH_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE:
      case CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN:
      case CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN_MAP:
      case CU_LAUNCH_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT:
      case CU_LAUNCH_ATTRIBUTE_PRIORITY:
        kept.push_back(each);
        break;
      case CU_LAUNCH_ATTRIBUTE_IGNORE:
      case CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION:
      case CU_LAUNCH_ATTRIBUTE_COOPERATIVE:
      case CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION:
        break;
      default:
        throw NoVariant{{"other",
                         "its launch attribute " + std::to_string(each.id) + " is about the grid as a whole",
                         "launching it without that, or in smaller pieces"}};
    }
  }
  const report::Shape& cluster = job.occupancy.cluster;
  if (cluster != report::Shape{1, 1, 1} || job.launch.cluster[0] != 0) {
    CUlaunchAttribute& shape = kept.emplace_back();
    shape.id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
    shape.value.clusterDim = {cluster[0], cluster[1], cluster[2]};
  }
  return kept;
}

/// What the slices' times have shown. The tally outlives the call, and is guarded by the pacer's lock.
struct Tally {
  std::vector<std::pair<uint64_t, Duration>> news;  ///< The waves and the time of each.
  uint64_t slices = 0;
  uint64_t waves = 0;
  Duration time{};
};

class Slicer {
 public:
  Slicer(const Job& job, const Variant& variant, Pacer* pacer, objects::LaunchRecord& entry)
      : job_(job),
        variant_(variant),
        pacer_(pacer),
        record_(entry),
        grid_(grid_of(job.launch, job.occupancy)),
        clusters_(report::volume_of(grid_)),
        plan_(waves_of(job.launch, job.occupancy),
              longest_grid / job.occupancy.cluster[0] / job.occupancy.wave,
              pacer != nullptr ? pacer->budget : Duration::max(), job.forecast) {
    arguments_.push_back(&parameter_);
  }

  bool has_begun() const { return next_ > 0; }

  CUresult run() {
    variant_.take_constants(job_.stream,
                            [&](CUevent earlier) { return wait_for_event(job_.stream.context(), earlier); });
    const bool is_brief =
        pacer_ == nullptr || (job_.forecast && *job_.forecast * plan_.waves_left() <= pacer_->budget);
    // The driver's own queue is short, and a launch that finds the queue full waits for good.
    if (is_brief) return queue_rest(1);
    if (pacer_->is_stalled()) return queue_rest(16);
    if (timings().unpaced_launches > 0) return --timings().unpaced_launches, queue_rest(64);

    for (uint64_t queued = 0; plan_.waves_left() > 0; ++queued) {
      if (!wait_for_all_but_one(queued)) {
        timings().unpaced_launches = 8;
        return queue_rest(64);
      }
      const uint64_t waves = plan_.take();
      const Duration weight = pacer_->weight_of(plan_.expected(waves));
      pacer_->wait_for_room(job_.stream, weight);
      const auto [result, is_timed] =
          pacer_->time(job_.stream, weight, when_finished(waves, 1), [&] { return queue(waves); });
      if (result != CUDA_SUCCESS) return result;
      if (!is_timed) return queue_rest(64);
    }
    return CUDA_SUCCESS;
  }

 private:
  objects::Timings& timings() const { return *job_.function.kernel().timings; }

  bool wait_for_all_but_one(uint64_t queued) {
    const auto is_due = [&] {
      for (const auto& [waves, time] : std::exchange(tally_->news, {})) plan_.mark_finished(waves, time);
      return tally_->slices + 1 >= queued;
    };
    return pacer_->wait_until(is_due, patience_for(job_.stream.context()));
  }

  Pacer::Finished when_finished(uint64_t waves, uint64_t slices) const {
    const objects::Kernel& kernel = job_.function.kernel();
    return [tally = tally_, timings = kernel.timings, name = &kernel.name(),
            device = job_.stream.context().device(), sizes = job_.sizes, budget = pacer_->budget, waves,
            slices](Duration time) {
      tally->news.emplace_back(waves, time);
      ++tally->slices;
      tally->waves += waves;
      tally->time += time;
      learn(*timings, sizes, tally->time / tally->waves);
      if (time / waves > budget) {
        report_not_sliced(*timings, name, device, time / slices, budget,
                          {"long_blocks", "one wave of its blocks takes that long, and a slice can't be less",
                           "giving each block less to do, over more blocks or more launches"});
      } else if (slices > 1 && time / slices > budget) {
        report_not_sliced(
            *timings, name, device, time / slices, budget,
            {"other", "the GPU seemed to be waiting for the program, so it was queued in a few large slices",
             "launching it once the earlier work is under way"});
      }
    };
  }

  /// Without waiting, in at most so many slices.
  CUresult queue_rest(uint64_t slices) {
    const uint64_t waves = plan_.waves_left();
    if (waves == 0) return CUDA_SUCCESS;
    plan_.settle(slices);
    const auto queue_all = [&] {
      CUresult result = CUDA_SUCCESS;
      while (result == CUDA_SUCCESS && plan_.waves_left() > 0) result = queue(plan_.take());
      return result;
    };
    if (pacer_ == nullptr) return queue_all();
    return pacer_
        ->time(job_.stream, pacer_->weight_of(plan_.expected(waves)),
               when_finished(waves, plan_.slices_left()), queue_all)
        .result;
  }

  CUresult queue(uint64_t waves) {
    const uint64_t count = std::min(waves * job_.occupancy.wave, clusters_ - next_);
    const uint64_t row = next_ / grid_[0];
    parameter_ = {{static_cast<uint32_t>(next_ % grid_[0]), static_cast<uint32_t>(row % grid_[1]),
                   static_cast<uint32_t>(row / grid_[1])},
                  grid_};
    const report::Shape& cluster = job_.occupancy.cluster;
    const report::Shape& block = job_.launch.block;
    const CUlaunchConfig config{static_cast<unsigned>(count * cluster[0]),
                                cluster[1],
                                cluster[2],
                                block[0],
                                block[1],
                                block[2],
                                job_.launch.shared_bytes,
                                job_.stream.driver_handle(),
                                attributes_.data(),
                                static_cast<unsigned>(attributes_.size())};
    const auto submit = [&] {
      return DRIVER(cuLaunchKernelEx)(&config, variant_.function, arguments_.data(), nullptr);
    };
    // An assert's block is counted from the start of its slice, so even with no tracing each slice is marked.
    record_.cluster = cluster;
    record_.first_cluster = next_;
    const CUresult result = diagnose::trace::mark(job_.stream, record_, submit);
    if (result == CUDA_SUCCESS) next_ += count;
    return result;
  }

  const Job& job_;
  const Variant& variant_;
  Pacer* const pacer_;
  objects::LaunchRecord& record_;
  const report::Shape grid_;
  const uint64_t clusters_;
  SlicePlan plan_;
  std::vector<CUlaunchAttribute> attributes_ = attributes_of(job_);
  std::vector<void*> arguments_ = job_.arguments;
  const std::shared_ptr<Tally> tally_ = std::make_shared<Tally>();
  ptx::SliceParameter parameter_{};
  uint64_t next_ = 0;
};

}  // namespace

std::shared_ptr<const Variant> variant_for(const Job& job, std::optional<unsigned> most_registers) {
  if (job.launch.is_cooperative) throw NoVariant{{"cooperative", "it is a cooperative launch", ""}};
  attributes_of(job);
  objects::Kernel& kernel = job.function.kernel();
  objects::Context& context = job.stream.context();
  const driver::RelaxedCapture relaxed;
  Variants::of(kernel).read(kernel, context.device(), [&](bool has_ptx) {
    const objects::CallStack* callers = diagnose::current_callers(&kernel);
    return callers == nullptr || diagnose::is_named_for_library(kernel.name()) ||
           diagnose::is_in_library(*callers, has_ptx);
  });
  // As many registers as leave room for the same blocks.
  CUfunction original = job.function.driver_handle_in(context);
  const unsigned registers = objects::function_attribute(original, CU_FUNC_ATTRIBUTE_NUM_REGS);
  const unsigned usual = std::clamp<unsigned>(round_up(registers, 8), 32, 255);
  auto variant = Variants::of(kernel).get(
      kernel, context, {job.occupancy.cluster, most_registers.value_or(usual)},
      std::max(job.launch.grid[1], job.launch.grid[2]) > UINT16_MAX, [&] {
        if (wait_until_idle(context)) return;
        throw NoVariant{{"other",
                         "its new form can be loaded only while the GPU is idle and no capture is open",
                         "waiting for the GPU before its first launch"}};
      });
  variant->take_attributes(original, job.launch.shared_bytes);
  return variant;
}

std::optional<CUresult> queue_slices(const Job& job, const Variant& variant, Pacer* pacer,
                                     objects::LaunchRecord& entry) {
  const uint32_t before = job.stream.timeline()->log->last_mark;
  Slicer slicer(job, variant, pacer, entry);
  CUresult result = CUDA_SUCCESS;
  try {
    result = slicer.run();
  } catch (const driver::Failure& failure) {
    result = failure.code();
  } catch (const std::bad_alloc&) {
    result = CUDA_ERROR_OUT_OF_MEMORY;
  }
  entry.has_begun = slicer.has_begun();
  entry.start_mark = before;
  if (!entry.has_begun) entry.cluster = {};
  if (result == CUDA_SUCCESS || driver::is_sticky(result)) return result;
  if (!slicer.has_begun()) return std::nullopt;
  report::say(report::demangled(job.function.kernel().name()) +
              " has run only in part: a slice of it returned " + driver::error_name(result));
  return ran_in_part;
}

void report_not_sliced(objects::Timings& timings, const std::string* kernel, CUdevice device, Duration time,
                       Duration budget, const report::Refusal& why) {
  if (timings.was_reported.exchange(true)) return;
  report::Event event;
  event.kind = report::Event::Kind::not_sliced;
  event.device = device;
  if (kernel != nullptr) event.kernel = report::demangled(*kernel);
  event.refusal = why;
  event.ran_ms = time.count() * 1000;
  event.slice_ms = budget.count() * 1000;
  report::publish_or_count(std::move(event));
}

}  // namespace unstick::slicing
