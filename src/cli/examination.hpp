#pragma once

#include <string>
#include <vector>

#include "cli/trial.hpp"

namespace unstick::cli {

struct Examination {
  std::vector<Finding> findings;    ///< Never empty.
  std::vector<std::string> errors;  ///< The lines of the child's stderr.
};

/// Runs the trial in a child process under the shim, and judges what it and the shim reported.
/// Changes this process's environment. Throws `Failure`.
Examination examine(const Trial& trial);

}  // namespace unstick::cli
