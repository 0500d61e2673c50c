// The calls that add a node of each type to a graph, and read or set its parameters.

#include "graphs.hpp"

namespace sim {
namespace {

CUgraphNodeParams general(const CUDA_MEMCPY3D& copy, CUcontext context) {
  CUgraphNodeParams parameters = Operation(CU_GRAPH_NODE_TYPE_MEMCPY).parameters;
  parameters.memcpy = {0, 0, context, copy};
  return parameters;
}

CUgraphNodeParams general(const CUDA_MEMSET_NODE_PARAMS& fill, CUcontext context) {
  CUgraphNodeParams parameters = Operation(CU_GRAPH_NODE_TYPE_MEMSET).parameters;
  parameters.memset = as_version<CUDA_MEMSET_NODE_PARAMS_v2>(fill);
  parameters.memset.ctx = context;
  return parameters;
}

CUgraphNodeParams general(const CUDA_HOST_NODE_PARAMS& host) {
  CUgraphNodeParams parameters = Operation(CU_GRAPH_NODE_TYPE_HOST).parameters;
  parameters.host = {host.fn, host.userData};
  return parameters;
}

/// Records and waits have the same layout.
CUgraphNodeParams general(CUgraphNodeType type, CUevent event) {
  CUgraphNodeParams parameters = Operation(type).parameters;
  parameters.eventRecord = {event};
  return parameters;
}

using Describe = FunctionRef<CUgraphNodeParams()>;

CUresult add_described(const char* name, CUgraphNode* node, CUgraph graph, const CUgraphNode* after,
                       size_t count, Describe describe, const CUgraphEdgeData* data = nullptr) {
  return enter(name, [&] {
    require(node != nullptr && (after != nullptr || count == 0));
    *node = handle_of(add_node(graph_of(graph), {after, count}, operation_from(describe()), data));
  });
}

CUresult set_described(const char* name, CUgraphNode handle, Describe describe) {
  return enter(name, [&] {
    Node& node = node_of(handle);
    Operation operation = operation_from(describe());
    require(operation.parameters.type == node.operation.parameters.type);
    operation.priority = node.operation.priority;
    operation.cooperative = node.operation.cooperative;
    assign(node, operation);
  });
}

const CUgraphNodeParams& parameters_of(CUgraphNode node, CUgraphNodeType type) {
  require(node_of(node).operation.parameters.type == type);
  return node_of(node).operation.parameters;
}

/// Each of these attributes is one `int`, at the start of its union.
int& attribute_of(CUgraphNode node, CUkernelNodeAttrID attribute) {
  parameters_of(node, CU_GRAPH_NODE_TYPE_KERNEL);
  if (attribute == CU_LAUNCH_ATTRIBUTE_COOPERATIVE) return node_of(node).operation.cooperative;
  require(attribute == CU_LAUNCH_ATTRIBUTE_PRIORITY);
  return node_of(node).operation.priority;
}

}  // namespace

SIM_API cuGraphNodeGetType(CUgraphNode node, CUgraphNodeType* type) {
  return inspect(__func__, [&] { out(type) = node_of(node).operation.parameters.type; });
}

SIM_API cuGraphAddNode_v2(CUgraphNode* node, CUgraph graph, const CUgraphNode* after,
                          const CUgraphEdgeData* data, size_t count, CUgraphNodeParams* parameters) {
  const auto describe = [&] { return out(parameters); };
  const CUresult result = add_described(__func__, node, graph, after, count, describe, data);
  if (result != CUDA_SUCCESS) return result;
  locked([&] {
    Operation& added = node_of(*node).operation;
    if (parameters->type == CU_GRAPH_NODE_TYPE_MEM_ALLOC)
      parameters->alloc.dptr = added.parameters.alloc.dptr;
    if (parameters->type == CU_GRAPH_NODE_TYPE_CONDITIONAL)
      parameters->conditional.phGraph_out = added.bodies.data();
  });
  return result;
}

SIM_API cuGraphAddMemAllocNode(CUgraphNode* node, CUgraph graph, const CUgraphNode* after, size_t count,
                               CUDA_MEM_ALLOC_NODE_PARAMS* request) {
  return enter(__func__, [&] {
    const Operation operation = allocation_operation(as_version<CUDA_MEM_ALLOC_NODE_PARAMS_v2>(out(request)));
    out(node) = handle_of(add_node(graph_of(graph), {after, count}, operation));
    request->dptr = operation.parameters.alloc.dptr;
  });
}

SIM_API cuGraphAddMemFreeNode(CUgraphNode* node, CUgraph graph, const CUgraphNode* after, size_t count,
                              CUdeviceptr address) {
  return add_described(__func__, node, graph, after, count,
                       [&] { return free_operation(address).parameters; });
}

SIM_API cuGraphMemAllocNodeGetParams(CUgraphNode node, CUDA_MEM_ALLOC_NODE_PARAMS* request) {
  return inspect(__func__, [&] {
    out(request) =
        as_version<CUDA_MEM_ALLOC_NODE_PARAMS>(parameters_of(node, CU_GRAPH_NODE_TYPE_MEM_ALLOC).alloc);
  });
}

SIM_API cuGraphMemFreeNodeGetParams(CUgraphNode node, CUdeviceptr* address) {
  return inspect(__func__,
                 [&] { out(address) = parameters_of(node, CU_GRAPH_NODE_TYPE_MEM_FREE).free.dptr; });
}

SIM_API cuGraphNodeSetParams(CUgraphNode node, CUgraphNodeParams* parameters) {
  return set_described(__func__, node, [&] { return out(parameters); });
}

SIM_API cuGraphAddEmptyNode(CUgraphNode* node, CUgraph graph, const CUgraphNode* after, size_t count) {
  return add_described(__func__, node, graph, after, count,
                       [] { return Operation(CU_GRAPH_NODE_TYPE_EMPTY).parameters; });
}

SIM_API cuGraphAddKernelNode_v2(CUgraphNode* node, CUgraph graph, const CUgraphNode* after, size_t count,
                                const CUDA_KERNEL_NODE_PARAMS* kernel) {
  return add_described(__func__, node, graph, after, count, [&] { return general(out(kernel)); });
}

SIM_API cuGraphKernelNodeSetParams_v2(CUgraphNode node, const CUDA_KERNEL_NODE_PARAMS* kernel) {
  return set_described(__func__, node, [&] { return general(out(kernel)); });
}

SIM_API cuGraphKernelNodeGetParams_v2(CUgraphNode node, CUDA_KERNEL_NODE_PARAMS* kernel) {
  return inspect(__func__, [&] {
    out(kernel) = as_version<CUDA_KERNEL_NODE_PARAMS>(parameters_of(node, CU_GRAPH_NODE_TYPE_KERNEL).kernel);
  });
}

SIM_API cuGraphKernelNodeSetAttribute(CUgraphNode node, CUkernelNodeAttrID attribute,
                                      const CUkernelNodeAttrValue* value) {
  return enter(__func__, [&] { attribute_of(node, attribute) = out(value).priority; });
}

SIM_API cuGraphKernelNodeGetAttribute(CUgraphNode node, CUkernelNodeAttrID attribute,
                                      CUkernelNodeAttrValue* value) {
  return inspect(__func__, [&] { out(value).priority = attribute_of(node, attribute); });
}

SIM_API cuGraphAddMemcpyNode(CUgraphNode* node, CUgraph graph, const CUgraphNode* after, size_t count,
                             const CUDA_MEMCPY3D* copy, CUcontext context) {
  return add_described(__func__, node, graph, after, count, [&] { return general(out(copy), context); });
}

SIM_API cuGraphMemcpyNodeSetParams(CUgraphNode node, const CUDA_MEMCPY3D* copy) {
  return set_described(__func__, node, [&] { return general(out(copy), nullptr); });
}

SIM_API cuGraphMemcpyNodeGetParams(CUgraphNode node, CUDA_MEMCPY3D* copy) {
  return inspect(__func__,
                 [&] { out(copy) = parameters_of(node, CU_GRAPH_NODE_TYPE_MEMCPY).memcpy.copyParams; });
}

SIM_API cuGraphAddMemsetNode(CUgraphNode* node, CUgraph graph, const CUgraphNode* after, size_t count,
                             const CUDA_MEMSET_NODE_PARAMS* fill, CUcontext context) {
  return add_described(__func__, node, graph, after, count, [&] { return general(out(fill), context); });
}

SIM_API cuGraphMemsetNodeSetParams(CUgraphNode node, const CUDA_MEMSET_NODE_PARAMS* fill) {
  return set_described(__func__, node, [&] { return general(out(fill), nullptr); });
}

SIM_API cuGraphMemsetNodeGetParams(CUgraphNode node, CUDA_MEMSET_NODE_PARAMS* fill) {
  return inspect(__func__, [&] {
    out(fill) = as_version<CUDA_MEMSET_NODE_PARAMS>(parameters_of(node, CU_GRAPH_NODE_TYPE_MEMSET).memset);
  });
}

SIM_API cuGraphAddBatchMemOpNode(CUgraphNode* node, CUgraph graph, const CUgraphNode* after, size_t count,
                                 const CUDA_BATCH_MEM_OP_NODE_PARAMS* batch) {
  return add_described(__func__, node, graph, after, count, [&] {
    Operation operation(CU_GRAPH_NODE_TYPE_BATCH_MEM_OP);
    operation.parameters.memOp = as_version<CUDA_BATCH_MEM_OP_NODE_PARAMS_v2>(out(batch));
    return operation.parameters;
  });
}

SIM_API cuGraphAddHostNode(CUgraphNode* node, CUgraph graph, const CUgraphNode* after, size_t count,
                           const CUDA_HOST_NODE_PARAMS* host) {
  return add_described(__func__, node, graph, after, count, [&] { return general(out(host)); });
}

SIM_API cuGraphHostNodeSetParams(CUgraphNode node, const CUDA_HOST_NODE_PARAMS* host) {
  return set_described(__func__, node, [&] { return general(out(host)); });
}

SIM_API cuGraphHostNodeGetParams(CUgraphNode node, CUDA_HOST_NODE_PARAMS* host) {
  return inspect(__func__, [&] {
    out(host) = as_version<CUDA_HOST_NODE_PARAMS>(parameters_of(node, CU_GRAPH_NODE_TYPE_HOST).host);
  });
}

SIM_API cuGraphAddChildGraphNode(CUgraphNode* node, CUgraph graph, const CUgraphNode* after, size_t count,
                                 CUgraph child) {
  return add_described(__func__, node, graph, after, count, [&] {
    Operation operation(CU_GRAPH_NODE_TYPE_GRAPH);
    operation.parameters.graph.graph = child;
    return operation.parameters;
  });
}

SIM_API cuGraphChildGraphNodeGetGraph(CUgraphNode node, CUgraph* child) {
  return inspect(__func__, [&] { out(child) = parameters_of(node, CU_GRAPH_NODE_TYPE_GRAPH).graph.graph; });
}

SIM_API cuGraphAddEventRecordNode(CUgraphNode* node, CUgraph graph, const CUgraphNode* after, size_t count,
                                  CUevent event) {
  return add_described(__func__, node, graph, after, count,
                       [&] { return general(CU_GRAPH_NODE_TYPE_EVENT_RECORD, event); });
}

SIM_API cuGraphEventRecordNodeSetEvent(CUgraphNode node, CUevent event) {
  return set_described(__func__, node, [&] { return general(CU_GRAPH_NODE_TYPE_EVENT_RECORD, event); });
}

SIM_API cuGraphEventRecordNodeGetEvent(CUgraphNode node, CUevent* event) {
  return inspect(
      __func__, [&] { out(event) = parameters_of(node, CU_GRAPH_NODE_TYPE_EVENT_RECORD).eventRecord.event; });
}

SIM_API cuGraphAddEventWaitNode(CUgraphNode* node, CUgraph graph, const CUgraphNode* after, size_t count,
                                CUevent event) {
  return add_described(__func__, node, graph, after, count,
                       [&] { return general(CU_GRAPH_NODE_TYPE_WAIT_EVENT, event); });
}

SIM_API cuGraphEventWaitNodeSetEvent(CUgraphNode node, CUevent event) {
  return set_described(__func__, node, [&] { return general(CU_GRAPH_NODE_TYPE_WAIT_EVENT, event); });
}

SIM_API cuGraphEventWaitNodeGetEvent(CUgraphNode node, CUevent* event) {
  return inspect(__func__,
                 [&] { out(event) = parameters_of(node, CU_GRAPH_NODE_TYPE_WAIT_EVENT).eventWait.event; });
}

}  // namespace sim
