#pragma once

#include "intercept/calls/launching.hpp"

namespace unstick::intercept {

/// Calls the driver with the current instance's function, and the arguments to use.
using DriverLaunch = FunctionRef<CUresult(CUfunction, void**, void**)>;

CUresult launch_kernel(Site& site, const KernelLaunch& launch, DriverLaunch in_driver);

struct Launches : Policy {
  static constexpr bool is_inlined = true;

  /// `extra` is absent from a cooperative launch.
  template <class Driver, class... Extra>
  [[gnu::always_inline]] static CUresult run(Driver target, CUfunction function, unsigned grid_x,
                                             unsigned grid_y, unsigned grid_z, unsigned block_x,
                                             unsigned block_y, unsigned block_z, unsigned shared,
                                             CUstream stream, void** parameters, Extra... extra) {
    const KernelLaunch launch{
        function,
        stream,
        {{{grid_x, grid_y, grid_z}, {block_x, block_y, block_z}, shared}, sizeof...(extra) == 0},
        parameters,
        first_of<void**>(extra...)};
    const auto in_driver = [&](CUfunction driver_side, void** values, [[maybe_unused]] void** packed) {
      const auto &grid = launch.demand.grid, &block = launch.demand.block;
      return target.raw(
          driver_side, grid[0], grid[1], grid[2], block[0], block[1], block[2], launch.demand.shared_bytes,
          Argument<CUstream>(launch.stream, target.site).driver_side, values, static_cast<Extra>(packed)...);
    };
    return launch_kernel(target.site, launch, in_driver);
  }

  static CUresult run(Target<const CUlaunchConfig*, CUfunction, void**, void**> target,
                      const CUlaunchConfig* config, CUfunction function, void** parameters, void** extra);
};

}  // namespace unstick::intercept
