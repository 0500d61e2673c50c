#pragma once

#include "intercept/policy.hpp"

/// The calls since CUDA 13.0 that no older call's policy suits.
namespace unstick::intercept {

/// Each is a batch of one copy.
CUresult copy_with_attributes(Target<CUdeviceptr, CUdeviceptr, size_t, CUmemcpyAttributes*, CUstream> target,
                              CUdeviceptr to, CUdeviceptr from, size_t size, CUmemcpyAttributes* attributes,
                              CUstream stream);
CUresult copy_box_with_attributes(Target<CUDA_MEMCPY3D_BATCH_OP*, unsigned long long, CUstream> target,
                                  CUDA_MEMCPY3D_BATCH_OP* copy, unsigned long long flags, CUstream stream);

CUresult get_containing_graph(Target<CUgraphNode, CUgraph*> target, CUgraphNode node, CUgraph* graph);

/// The result points into the current instance, so recovery is declined afterwards.
CUresult get_node_parameters(Target<CUgraphNode, CUgraphNodeParams*> target, CUgraphNode node,
                             CUgraphNodeParams* parameters);

CUresult begin_recapture(
    Target<CUstream, CUstreamCaptureMode, CUgraph, CUgraphRecaptureCallback, void*> target, CUstream stream,
    CUstreamCaptureMode mode, CUgraph graph, CUgraphRecaptureCallback callback, void* data);

}  // namespace unstick::intercept
