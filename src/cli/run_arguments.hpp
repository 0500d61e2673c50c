#pragma once

#include <span>

#include "cli/request.hpp"

namespace unstick::cli {

constexpr const char* run_summary = "Run a command, and recover from its CUDA faults and hangs";

/// Reads the words after `unstick run`. The command's own words are passed on untouched. Throws `Failure`.
Request parse_run_arguments(std::span<char* const> words);

}  // namespace unstick::cli
