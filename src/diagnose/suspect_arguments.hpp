#pragma once

#include "diagnose/candidates.hpp"
#include "diagnose/overruns.hpp"

namespace unstick::diagnose {

/// What the launches that may be at fault were given.
SuspectArguments suspect_arguments(const Candidates& candidates);

}  // namespace unstick::diagnose
