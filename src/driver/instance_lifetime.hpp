#pragma once

#include <chrono>
#include <span>
#include <vector>

#include "driver/instance.hpp"

/// An instance is one loaded copy of the driver library. A sticky error lasts as long as its instance, so
/// recovery means moving the program to a new one.
///
/// The first instance is the installed driver. Each later one is a private copy of that file, whose imports
/// from the C library are hooked to list its threads, descriptors, mappings and heap blocks. An instance is
/// loaded, started with `cuInit`, used until a switch leaves it, and then retired. Retirement unloads the
/// copy and frees what was listed. The first instance stays loaded, as does any that one of NVIDIA's runtimes
/// may still point into.
namespace unstick::driver {

/// Finds and loads the installed driver, as the first and current instance. Throws `Failure`.
void load_first(std::span<const char* const> symbols);

/// Loads one more copy, which has yet to be started. Throws `Failure`.
Instance& load_another();

/// Calls `cuInit`. Throws `Failure`.
void start(Instance& instance);

/// Undocumented: a context's event thread learns of another context's fault only at its next look, which
/// comes every 100 ms, and then drops the host functions and callbacks that are waiting. If the context is
/// being destroyed by then, that look can read freed memory. So such a context is kept for two looks.
constexpr std::chrono::milliseconds time_to_drop_host_work{220};

/// From here on the instance gives up no addresses, and no heap block that holds one of `handles`: the
/// program may still go by those values, so nothing else may get them.
void begin_retirement(Instance& instance, std::vector<uint64_t> handles);

bool stays_loaded(const Instance& instance);

/// Unloads the instance, unless it `stays_loaded`, and frees all that it has left but `kept`.
void finish_retirement(Instance& instance, const std::vector<Range>& kept);

}  // namespace unstick::driver
