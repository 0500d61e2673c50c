#pragma once

#include <span>
#include <string>
#include <vector>

namespace unstick::cli {

struct RunArguments {
  std::vector<std::string> options;  ///< A quantity that the shell split in two is one word again.
  std::span<char* const> command;    ///< Without the `--` before it.
};

/// Divides the words after `run`. CLI11 never sees the command: it would read meaning into some of its
/// words, such as `[a,b]` and a second `--`. Throws `Failure`.
RunArguments split_run_arguments(std::span<char* const> words);

}  // namespace unstick::cli
