#pragma once

#include "launch/refusal.hpp"
#include "shim/work.hpp"

namespace unstick::shim {

/// A launch in the program's terms.
struct KernelLaunch {
  CUfunction function;
  CUstream stream;
  launch::Attempted demand;
  void** parameters;
  void** extra;
};

/// `submit` is given the current instance's function, and the arguments to use.
CUresult launch_kernel(Site& site, const KernelLaunch& launch,
                       FunctionRef<CUresult(CUfunction, void**, void**)> submit);

struct Launches : Policy {
  /// `extra` is absent from a cooperative launch.
  template <class Driver, class... Extra>
  static CUresult run(Driver target, CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                      unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared, CUstream stream,
                      void** parameters, Extra... extra) {
    const KernelLaunch launch{
        function,
        stream,
        {{{grid_x, grid_y, grid_z}, {block_x, block_y, block_z}, shared}, sizeof...(extra) == 0},
        parameters,
        first_of<void**>(extra...)};
    return launch_kernel(target.site, launch,
                         [&](CUfunction real, void** values, [[maybe_unused]] void** packed) {
                           return target.raw(real, grid_x, grid_y, grid_z, block_x, block_y, block_z, shared,
                                             Argument<CUstream>(stream, target.site).real, values,
                                             static_cast<Extra>(packed)...);
                         });
  }

  static CUresult run(Target<const CUlaunchConfig*, CUfunction, void**, void**> target,
                      const CUlaunchConfig* config, CUfunction function, void** parameters, void** extra);
};

CUresult launch_host_function(Target<CUstream, CUhostFn, void*> target, CUstream stream, CUhostFn function,
                              void* data);
CUresult launch_host_function_in_mode(Target<CUstream, CUhostFn, void*, unsigned> target, CUstream stream,
                                      CUhostFn function, void* data, unsigned mode);
CUresult add_callback(Target<CUstream, CUstreamCallback, void*, unsigned> target, CUstream stream,
                      CUstreamCallback callback, void* data, unsigned flags);

}  // namespace unstick::shim
