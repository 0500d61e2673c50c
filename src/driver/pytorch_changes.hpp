#pragma once

#include <cstdint>
#include <span>

/// Private to PyTorch: where it changes a tensor in place. This reads its objects, so it may be used only
/// once python/hooks has tested their layout.
namespace unstick::driver::pytorch {

/// What makes a change to a tensor.
enum class Changer {
  latest_work,     ///< An operation counts its change afterwards.
  compiled_code,   ///< This counts its changes beforehand.
  list_operation,  ///< It is about to begin, and may make several launches.
  /// PyTorch is about to write, and may say so more than once. That is all there is in inference mode, and
  /// within a subclass that wraps other tensors, which count no changes.
  next_operation,
};

/// `listener` is told of the memory of each tensor that is changed in place. Throws `Failure` if this PyTorch
/// lacks a function that it needs.
void watch_changes(void (*listener)(std::span<const uint64_t> starts, Changer));
void report_changes(std::span<const uint64_t> starts, Changer changer);

/// In a forked child, where the listener's locks may be held by threads that are gone.
void stop_watching_changes();

}  // namespace unstick::driver::pytorch
