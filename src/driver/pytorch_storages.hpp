#pragma once

#include <cstdint>
#include <string_view>

/// Private to PyTorch: where it makes a storage, which owns a block of memory, and where it counts a change
/// to a tensor. Those that watch throw `Failure` if this PyTorch lacks a function that they need.
namespace unstick::driver::pytorch {

/// `before` is called ahead of each allocation for a storage on the GPU, and `after` with that storage.
void watch_storages(void (*before)(), void (*after)(uint64_t storage));

/// Whether a kernel is one of `torch._foreach_add_` and its like.
inline bool may_change_lists(std::string_view kernel) {
  return kernel.find("multi_tensor_apply_kernel") != std::string_view::npos &&
         kernel.find("LpNorm") == std::string_view::npos;
}

/// The rest reads PyTorch's objects, so it may be used only once python/hooks has tested their layout.

/// Whether a storage that had this memory still exists, and still has it.
bool has_memory(uint64_t storage, uint64_t start);

/// `listener` is told of the memory of each tensor that an operation has changed in place. Compiled code says
/// so beforehand instead, which is `is_ahead`.
void watch_changes(void (*listener)(uint64_t start, bool is_ahead));

/// Inference mode counts no changes to its own tensors. There `listener` is told ahead of an operation, once
/// or more, when PyTorch checks that what it will write doesn't overlap itself, or is asked to overwrite it.
void watch_inference(void (*listener)(uint64_t start));

}  // namespace unstick::driver::pytorch
