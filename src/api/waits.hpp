#pragma once

#include "objects/core/context.hpp"

/// Waits that the library makes for the program. They go through the shim, and their errors count as seen.
namespace unstick::api {

CUresult wait_for(objects::Context& context);

/// For a stream that has been destroyed, this waits for its whole context.
CUresult wait_for(const objects::Timeline& timeline, objects::Context& context);

}  // namespace unstick::api
