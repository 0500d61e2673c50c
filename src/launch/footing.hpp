#pragma once

#include "launch/refusal.hpp"
#include "state/timings.hpp"

/// How much of a launch the GPU can hold at once. These need its context to be current, and throw
/// `driver::Failure`.
namespace unstick::launch {

/// It looks at the block, and not at the size of the grid.
state::Footing footing_of(CUfunction function, const Attempted& launch, CUdevice device);

/// The same, remembered from one launch to the next.
state::Footing usual_footing(state::Function& function, const Attempted& launch, state::Context& context);

/// In clusters.
report::Shape grid_of(const Attempted& launch, const state::Footing& footing);
uint64_t waves_of(const Attempted& launch, const state::Footing& footing);

state::Sizes sizes_of(const Attempted& launch, const state::Footing& footing, const state::Kernel& kernel,
                      std::span<void* const> arguments);

}  // namespace unstick::launch
