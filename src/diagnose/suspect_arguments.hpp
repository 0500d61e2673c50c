#pragma once

#include "diagnose/overruns.hpp"
#include "lost_work/progress.hpp"

namespace unstick::diagnose {

/// What the launches that may be at fault were given. The graphs must have been read.
SuspectArguments suspect_arguments(const std::vector<std::shared_ptr<objects::Timeline>>& timelines);

}  // namespace unstick::diagnose
