#pragma once

#include "launch/pacer.hpp"
#include "shim/launches.hpp"

/// Launches under `--slice` and `--fit`.
namespace unstick::shim {

/// A launch that is on its way to the driver.
struct Launching {
  Site& site;
  const KernelLaunch& launch;
  state::Function& function;
  state::Stream& stream;
  state::Footprint& footprint;
  FunctionRef<CUresult()> as_given;  ///< Gives the driver the program's own launch.
};

/// Null unless a launch on this stream is to be paced now.
inline launch::Pacer* pacer_for(const Site& site, state::Stream* stream) {
  launch::Pacer* pacer = stream != nullptr ? launch::Pacer::of(stream->context()) : nullptr;
  return pacer != nullptr && !site.has_queued && !is_capturing(*stream) ? pacer : nullptr;
}

CUresult launch_paced(const Launching& launching, launch::Pacer& pacer);
CUresult launch_graph_paced(Site& site, state::Stream& stream, state::Executable& graph,
                            state::Footprint& footprint, launch::Pacer& pacer,
                            FunctionRef<CUresult()> as_given);

/// For a launch that the driver has refused with `result`. If it can't be fitted, the refusal says why not.
CUresult launch_fitted(const Launching& launching, CUresult result);

}  // namespace unstick::shim
