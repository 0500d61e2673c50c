#pragma once

#include "intercept/calls/launching.hpp"

/// Launches under `--slice`.
namespace unstick::intercept {

/// Null unless a launch on this stream is to be paced now.
inline slicing::Pacer* pacer_for(const Site& site, objects::Stream* stream) {
  slicing::Pacer* pacer = stream != nullptr ? slicing::Pacer::of(stream->context()) : nullptr;
  return pacer != nullptr && !site.has_queued && !is_capturing(*stream) ? pacer : nullptr;
}

CUresult launch_paced(const Launching& launching, slicing::Pacer& pacer);
CUresult launch_graph_paced(Site& site, objects::Stream& stream, objects::Executable& graph,
                            objects::LaunchRecord& entry, slicing::Pacer& pacer,
                            FunctionRef<CUresult()> as_given);

}  // namespace unstick::intercept
