#pragma once

/// Private to PyTorch: its operations that change a list of tensors on the GPU, such as `_foreach_add_` and
/// the fused optimisers. They count their changes inline, or not at all, so `watch_changes` hears of none.
namespace unstick::driver::pytorch {

/// Has its listener told before each such operation, and after it unless it throws. Throws `Failure`.
void watch_lists();

}  // namespace unstick::driver::pytorch
