#pragma once

#include <string>
#include <vector>

#include "options/settings.hpp"

namespace unstick::cli {

/// `unstick run`, as it was typed.
struct Run {
  struct Given {
    const options::Option* option;
    std::string text;
  };

  std::vector<Given> given;
  std::vector<char*> command;  ///< Never empty.
};

/// Replaces this process with the command, so that its status, signals and streams are its own.
/// Throws `Failure` or `options::BadValue`.
[[noreturn]] void execute(const Run& run);

}  // namespace unstick::cli
