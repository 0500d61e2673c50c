#pragma once

#include <span>
#include <string>
#include <variant>

#include "cli/run.hpp"
#include "cli/trial.hpp"

namespace unstick::cli {

/// The help or the version, for standard output.
struct Print {
  std::string text;
};

struct ShowLimits {
  bool as_json = false;
};

struct Doctor {};

using Request = std::variant<Print, Run, ShowLimits, Doctor, Trial>;

/// `arguments` are `main`'s, the program's name included. Throws `Failure`.
Request parse_command_line(std::span<char* const> arguments);

}  // namespace unstick::cli
