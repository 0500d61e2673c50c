#pragma once

#include "intercept/work.hpp"

/// Work that calls the program back.
namespace unstick::intercept {

CUresult launch_host_function(Target<CUstream, CUhostFn, void*> target, CUstream stream, CUhostFn function,
                              void* data);
CUresult launch_host_function_in_mode(Target<CUstream, CUhostFn, void*, unsigned> target, CUstream stream,
                                      CUhostFn function, void* data, unsigned mode);
CUresult add_callback(Target<CUstream, CUstreamCallback, void*, unsigned> target, CUstream stream,
                      CUstreamCallback callback, void* data, unsigned flags);

}  // namespace unstick::intercept
