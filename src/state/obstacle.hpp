#pragma once

#include <string>
#include <vector>

namespace unstick::state {

/// Live state that a switch would lose.
struct Obstacle {
  std::string what;
  bool resettable = false;  ///< `--allow-reset` gives it up.
  bool guessed = false;     ///< With PTX to read, it might have proved harmless.
  int device = -1;          ///< Where it lives, if that is known.
  bool outlasts_reset = false;
};

using Obstacles = std::vector<Obstacle>;

}  // namespace unstick::state
