#pragma once

#include <string>
#include <vector>

namespace unstick::objects {

/// Live state that a switch would lose.
struct RecoveryBlocker {
  std::string what;
  bool resettable = false;  ///< `--allow-reset` gives the state up.
  bool outlasts_reset = false;
};

using RecoveryBlockers = std::vector<RecoveryBlocker>;

}  // namespace unstick::objects
