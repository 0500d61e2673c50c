#pragma once

#include <cstdint>
#include <span>

/// Private to PyTorch: where it makes a storage, which owns a block of memory, and where it counts a change
/// to a tensor. Those that watch throw `Failure` if this PyTorch lacks a function that they need.
namespace unstick::driver::pytorch {

/// `before` is called ahead of each allocation for a storage on the GPU, and `after` with that storage.
void watch_storages(void (*before)(), void (*after)(uint64_t storage));

/// The rest reads PyTorch's objects, so it may be used only once python/hooks has tested their layout.

/// Whether a storage that had this memory still exists, and still has it.
bool has_memory(uint64_t storage, uint64_t start);

/// The start of the memory of a tensor's storage, or 0 if it has none.
uint64_t memory_of(uint64_t tensor);

/// What makes a change to a tensor.
enum class Changer {
  latest_work,     ///< An operation counts its change afterwards.
  compiled_code,   ///< This counts its changes beforehand.
  list_operation,  ///< It is about to begin, and may make several launches.
  /// PyTorch is about to write, and may say so more than once. That is all there is in inference mode, and
  /// within a subclass that wraps other tensors, which count no changes.
  next_operation,
};

/// `listener` is told of the memory of each tensor that is changed in place.
void watch_changes(void (*listener)(std::span<const uint64_t> starts, Changer));
void report_changes(std::span<const uint64_t> starts, Changer changer);

/// `listener` is called before a poisoned storage throws, whichever library has used it.
void watch_refusals(void (*listener)());

/// In a forked child, where the listeners' locks may be held by threads that are gone.
void stop_watching();

}  // namespace unstick::driver::pytorch
