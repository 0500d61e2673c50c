#pragma once

#include "shim/launching.hpp"

/// Launches under `--slice`.
namespace unstick::shim {

/// Null unless a launch on this stream is to be paced now.
inline launch::Pacer* pacer_for(const Site& site, state::Stream* stream) {
  launch::Pacer* pacer = stream != nullptr ? launch::Pacer::of(stream->context()) : nullptr;
  return pacer != nullptr && !site.has_queued && !is_capturing(*stream) ? pacer : nullptr;
}

CUresult launch_paced(const Launching& launching, launch::Pacer& pacer);
CUresult launch_graph_paced(Site& site, state::Stream& stream, state::Executable& graph,
                            state::Footprint& footprint, launch::Pacer& pacer,
                            FunctionRef<CUresult()> as_given);

}  // namespace unstick::shim
