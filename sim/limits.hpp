#pragma once

#include "modules.hpp"

/// Which launches fit the hardware.
namespace sim {

/// How many blocks the device runs at once.
uint64_t wave_of(const Function& function, uint64_t threads, size_t dynamic_shared);

/// Throws what the real driver returns for a launch of this shape.
void require_fit(const Function& function, const CUDA_KERNEL_NODE_PARAMS_v3& launch);

/// The same for a launch's attributes: cooperation and clusters.
void require_fit(const Function& function, const CUlaunchConfig& config);

}  // namespace sim
