#pragma once

#include <span>
#include <string>
#include <variant>

#include "cli/run.hpp"

namespace unstick::cli {

/// The help or the version, for standard output.
struct Print {
  std::string text;
};

using Request = std::variant<Print, Run>;

/// `arguments` are `main`'s, the program's name included. Throws `Failure`.
Request parse_command_line(std::span<char* const> arguments);

}  // namespace unstick::cli
