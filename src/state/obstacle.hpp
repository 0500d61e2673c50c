#pragma once

#include <string>
#include <vector>

namespace unstick::state {

/// Live state that a switch would lose.
struct Obstacle {
  std::string what;
  bool resettable = false;  ///< `--allow-reset` gives it up.
  bool outlasts_reset = false;
};

using Obstacles = std::vector<Obstacle>;

}  // namespace unstick::state
