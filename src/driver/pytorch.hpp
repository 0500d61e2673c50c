#pragma once

#include <atomic>
#include <cstdint>

#include "driver/imports.hpp"
#include "driver/loaded_code.hpp"

/// Private to PyTorch: how its allocator reports each tensor's memory, autocast's cache of weights, and
/// the threads that work for the program's.
namespace unstick::driver::pytorch {

/// One of its libraries, and a function of that. Both throw `Failure`.
void* loaded_library(const char* file);
void* function_of(const char* file, const char* name);

template <class Function>
void find_own(std::atomic<Function>& own, const char* file, const char* name) {
  own = reinterpret_cast<Function>(function_of(file, name));
}

/// Throws `Failure` unless the library imports each of them.
void rebind_all(const char* file, std::span<const Import> hooks);

/// False for a C++ program that only links PyTorch's libraries.
bool is_used_from_python();

/// The backward pass runs on such a thread, for the one that called it.
bool is_autograd_thread();

/// This thread polls each collective's event, and ends the process if that fails.
bool is_nccl_watchdog();

/// Such a thread waits for a collective's tensors, and leaves the collective out if that fails.
bool is_gloo_thread();

/// Whether a frame is in `DistributedDataParallel`'s logger, which reads the times of the previous step's
/// events, and ignores a negative one.
bool is_timing_ddp(const LoadedObject& object, uintptr_t returns_to);

bool is_allocator(const LoadedObject& object);

/// The library of its CUDA operations, which also calls any allocator that the program has plugged in.
bool is_cuda_library(const LoadedObject& object);

/// Has `listener` told of each of the allocator's allocations, and with a negative size of each free. Throws
/// `Failure` if this PyTorch lacks a function that this file needs.
void watch_allocator(void (*listener)(uint64_t address, int64_t size));

/// Whether this thread is filling autocast's cache, and so holds its lock.
bool is_casting();

/// Call outside `is_casting`, and without the interpreter's lock.
void clear_casts();

}  // namespace unstick::driver::pytorch
