#pragma once

#include <cstdint>

/// Private to PyTorch: where it makes a storage, which owns a block of memory, and where a poisoned one
/// throws. Those that watch throw `Failure` if this PyTorch lacks a function that they need.
namespace unstick::driver::pytorch {

/// `c10::TensorImpl`, whose content is its storage, and `c10::StorageImpl`, whose content is its memory.
struct Counted {
  uint64_t virtuals;
  uint32_t references;
  uint32_t weak_references;
  uint64_t content;
};

/// `at::Tensor`.
using Tensor = const Counted*;

/// `before` is called ahead of each allocation for a storage on the GPU, and `after` with that storage.
void watch_storages(void (*before)(), void (*after)(uint64_t storage));

/// The rest reads PyTorch's objects, so it may be used only once python/hooks has tested their layout.

/// Whether a storage that had this memory still exists, and still has it.
bool has_memory(uint64_t storage, uint64_t start);

/// The start of the memory of a tensor's storage, or 0 if it has none.
uint64_t memory_of(uint64_t tensor);

/// `listener` is called before a poisoned storage throws, whichever library has used it.
void watch_refusals(void (*listener)());

/// In a forked child, where the listener's locks may be held by threads that are gone.
void stop_watching_refusals();

}  // namespace unstick::driver::pytorch
