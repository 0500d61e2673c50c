#pragma once

#include <string>

#include "objects/core/recovery_blocker.hpp"

/// The program's state that a switch would lose, and how to tell the user of it.
namespace unstick::recovery {

/// This also reads the graphs, which the switch relies on. Call under an `ExclusiveScope`.
objects::RecoveryBlockers find_blockers();

/// The blockers that are known without asking the driver. Any thread may ask, at any time.
objects::RecoveryBlockers known_blockers();

std::string as_reason(const objects::RecoveryBlockers& blockers);
std::string advice_for(const objects::RecoveryBlockers& blockers);

}  // namespace unstick::recovery
