// Some calls of drivers newer than CUDA 13.0, in terms of the older ones. The others are left out, as they
// are from an older driver.

#include "machine.hpp"

namespace sim {

SIM_API cuLaunchHostFunc_v2(CUstream stream, CUhostFn function, void* data, unsigned mode) {
  return mode <= 1 ? cuLaunchHostFunc(stream, function, data) : CUDA_ERROR_INVALID_VALUE;
}

SIM_API cuMemcpyWithAttributesAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUmemcpyAttributes*,
                                    CUstream stream) {
  return cuMemcpyAsync(to, from, size, stream);
}

/// For the nodes that record events.
SIM_API cuGraphNodeGetParams(CUgraphNode node, CUgraphNodeParams* parameters) {
  *parameters = {};
  parameters->type = CU_GRAPH_NODE_TYPE_EVENT_RECORD;
  return cuGraphEventRecordNodeGetEvent(node, &parameters->eventRecord.event);
}

}  // namespace sim
