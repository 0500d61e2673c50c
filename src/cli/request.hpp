#pragma once

#include <string>
#include <variant>

#include "cli/replay/replay.hpp"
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

/// What a command line asks for.
using Request = std::variant<Print, Run, ShowLimits, Doctor, Trial, Replay>;

}  // namespace unstick::cli
