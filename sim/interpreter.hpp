#pragma once

#include "kernels.hpp"

/// Runs a kernel's PTX, one whole thread after another and the blocks in order. See instructions.hpp for what
/// it knows. These throw `Error` to fault.
namespace sim {

void interpret(const Launch& launch);

/// For a kernel whose other threads are known to do nothing.
void interpret_first_threads(const Launch& launch);

/// How long the first thread watches `%globaltimer`. All other work takes no time.
std::chrono::nanoseconds time_watched(const Launch& launch);

}  // namespace sim
