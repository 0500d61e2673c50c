#pragma once

#include <span>

#include "cli/request.hpp"

namespace unstick::cli {

/// `arguments` are `main`'s, the program's name included. Throws `Failure`.
Request parse_command_line(std::span<char* const> arguments);

}  // namespace unstick::cli
