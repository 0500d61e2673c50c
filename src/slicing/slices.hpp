#pragma once

#include "slicing/occupancy.hpp"
#include "slicing/pacer.hpp"
#include "slicing/variants.hpp"

/// Running a launch as consecutive ranges of its grid. These need the launch's context to be current.
namespace unstick::slicing {

/// A launch, in the current instance's terms.
struct Job {
  objects::Function& function;
  objects::Stream& stream;
  const diagnose::Attempted& launch;
  std::vector<void*> arguments;  ///< One for each parameter.
  objects::Occupancy occupancy = {};
  objects::Sizes sizes = {};
  std::optional<Duration> forecast = std::nullopt;  ///< For one wave.
};

/// The kernel's variant, with the registers that its original has unless `most_registers` is given.
/// Throws `NoVariant` or `driver::Failure`.
std::shared_ptr<const Variant> variant_for(const Job& job, std::optional<unsigned> most_registers);

/// What the program gets if a later slice is refused. Given the driver's own error, the program might try the
/// launch again.
inline constexpr CUresult ran_in_part = CUDA_ERROR_UNKNOWN;

/// Queues all the slices; the caller holds a `StreamLock` alone. With a `pacer` this returns only when the
/// last slice is nearly due; without, the slices are as long as can be. Nothing if the driver refuses the
/// first, so that none has run.
std::optional<CUresult> queue_slices(const Job& job, const Variant& variant, Pacer* pacer,
                                     objects::LaunchRecord& entry);

/// Says, once for each kernel or graph, that a launch has outlasted the budget. `kernel` is null for a graph.
void report_not_sliced(objects::Timings& timings, const std::string* kernel, CUdevice device, Duration time,
                       Duration budget, const report::Refusal& why);

}  // namespace unstick::slicing
