#pragma once

#include "diagnose/refusal.hpp"
#include "objects/code/timings.hpp"

/// How much of a launch the GPU can hold at once. These need the launch's context to be current, and throw
/// `driver::Failure`.
namespace unstick::slicing {

/// Depends on the block, and not on the size of the grid.
objects::Occupancy occupancy_of(CUfunction function, const diagnose::Attempted& launch, CUdevice device);

/// The same, remembered from one launch to the next.
objects::Occupancy usual_occupancy(objects::Function& function, const diagnose::Attempted& launch,
                                   objects::Context& context);

/// In clusters.
report::Shape grid_of(const diagnose::Attempted& launch, const objects::Occupancy& occupancy);
uint64_t waves_of(const diagnose::Attempted& launch, const objects::Occupancy& occupancy);

objects::Sizes sizes_of(const diagnose::Attempted& launch, const objects::Occupancy& occupancy,
                        const objects::Kernel& kernel, std::span<void* const> arguments);

}  // namespace unstick::slicing
