#pragma once

#include "launch/footing.hpp"
#include "launch/pacer.hpp"

/// Running a launch as consecutive ranges of its grid. These need its context to be current.
namespace unstick::launch {

/// A launch, in the current instance's terms.
struct Job {
  state::Function& function;
  state::Stream& stream;
  const Attempted& launch;
  std::vector<void*> arguments;  ///< One for each parameter.
  state::Footing footing = {};
  state::Sizes sizes = {};
  std::optional<Duration> forecast = std::nullopt;  ///< For one wave.
};

/// The kernel's variant, with the registers that its original has unless `most_registers` is given.
/// Throws `state::NoVariant` or `driver::Failure`.
std::shared_ptr<const state::Variant> variant_for(const Job& job, std::optional<unsigned> most_registers);

/// What the program is told if a later slice is refused. After the driver's own error, it might be tried
/// again.
inline constexpr CUresult ran_in_part = CUDA_ERROR_UNKNOWN;

/// Queues them all, within a `Turn` alone. With a `pacer` it returns only when the last is nearly due; with
/// none they are as long as can be. Nothing if the driver refuses the first, so that none has run.
std::optional<CUresult> queue_slices(const Job& job, const state::Variant& variant, Pacer* pacer,
                                     state::Footprint& footprint);

/// Says, once for each kernel or graph, that a launch has outlasted the budget. `kernel` is null for a graph.
void report_not_sliced(state::Timings& timings, const std::string* kernel, CUdevice device, Duration time,
                       Duration budget, const report::Refusal& why);

}  // namespace unstick::launch
