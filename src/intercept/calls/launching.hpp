#pragma once

#include "diagnose/refusal.hpp"
#include "intercept/work.hpp"
#include "slicing/slices.hpp"

/// What pacing and fitting share: the way from the program's launch to its slices.
namespace unstick::intercept {

/// A launch in the program's terms.
struct KernelLaunch {
  CUfunction function;
  CUstream stream;
  diagnose::Attempted demand;
  void** parameters;
  void** extra;
  bool is_admitted_collective = false;
};

/// A launch that is on its way to the driver.
struct Launching {
  Site& site;
  const KernelLaunch& launch;
  objects::Function& function;
  objects::Stream& stream;
  objects::LaunchRecord& entry;
  FunctionRef<CUresult()> as_given;  ///< Gives the driver the program's own launch.
};

/// The arguments, one for each parameter. Nothing if the driver might refuse them, or the function.
std::optional<std::vector<void*>> one_by_one(const Launching& launching, const objects::Arguments& arguments);

/// `longest` is for y and z. The count of the job's blocks must fit in a word, too.
bool has_good_grid(const slicing::Job& job, uint64_t longest);
uint64_t longest_in_y(CUdevice device);

void make_forecast(slicing::Job& job);

/// Throws `slicing::NoVariant` if no slice has been queued.
CUresult queue_sliced(const Launching& launching, const slicing::Job& job, const slicing::Variant& variant,
                      slicing::Pacer* pacer);

/// Runs `attempt`, and returns why it gave up, if it did. Only a fault stays an exception.
std::optional<report::Refusal> why_not(FunctionRef<void()> attempt);

}  // namespace unstick::intercept
