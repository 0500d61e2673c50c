#pragma once

#include "intercept/policy.hpp"

/// Nodes that allocate or free. The driver is given empty nodes in their place, and the memory is unstick's.
namespace unstick::intercept {

/// Where a node is to be added, in the program's terms.
struct NodePlace {
  CUgraphNode* node;
  CUgraph graph;
  const CUgraphNode* after;
  const CUgraphEdgeData* edge_data;
  size_t count;
};

/// Each has `in_driver` add the node if unstick can't serve that kind of memory.
CUresult add_allocation_at(const Site& site, const NodePlace& place,
                           const CUDA_MEM_ALLOC_NODE_PARAMS& request, CUdeviceptr& start,
                           FunctionRef<CUresult()> in_driver);
CUresult add_free_at(const NodePlace& place, CUdeviceptr start, FunctionRef<CUresult()> in_driver);

CUresult add_allocation_node(
    Target<CUgraphNode*, CUgraph, const CUgraphNode*, size_t, CUDA_MEM_ALLOC_NODE_PARAMS*> target,
    CUgraphNode* node, CUgraph graph, const CUgraphNode* after, size_t count,
    CUDA_MEM_ALLOC_NODE_PARAMS* request);
CUresult add_free_node(Target<CUgraphNode*, CUgraph, const CUgraphNode*, size_t, CUdeviceptr> target,
                       CUgraphNode* node, CUgraph graph, const CUgraphNode* after, size_t count,
                       CUdeviceptr start);

/// For a stream that is capturing. False if the allocation is left to the driver.
bool capture_allocation(objects::Stream& stream, objects::Pool& pool, size_t size, CUdeviceptr& start);

/// For an address in a block of graph memory. With no `stream` the memory is freed at once.
CUresult free_graph_memory(CUdeviceptr start, objects::Stream* stream);

/// Does nothing for a node that is really empty.
void describe_memory_node(CUgraphNode node, CUgraphNodeParams& parameters);

CUresult get_node_type(Target<CUgraphNode, CUgraphNodeType*> target, CUgraphNode node, CUgraphNodeType* type);
CUresult get_allocation_node(Target<CUgraphNode, CUDA_MEM_ALLOC_NODE_PARAMS*> target, CUgraphNode node,
                             CUDA_MEM_ALLOC_NODE_PARAMS* parameters);
CUresult get_free_node(Target<CUgraphNode, CUdeviceptr*> target, CUgraphNode node, CUdeviceptr* start);

using GraphMemoryAttribute = Target<CUdevice, CUgraphMem_attribute, void*>;
CUresult get_graph_memory(GraphMemoryAttribute target, CUdevice device, CUgraphMem_attribute attribute,
                          void* value);
CUresult set_graph_memory(GraphMemoryAttribute target, CUdevice device, CUgraphMem_attribute attribute,
                          void* value);
CUresult trim_graph_memory(Target<CUdevice> target, CUdevice device);

/// The driver allows less of a graph with such nodes, and unstick's sharing of addresses relies on that.
inline bool has_memory_nodes(CUgraph graph) {
  const objects::Graph* known = registry<objects::Graph>().find({graph});
  return known != nullptr && known->layout.has_value();
}

struct RemovesEdges : Policy {
  template <class... Args>
  static CUresult run(Target<CUgraph, Args...> target, CUgraph graph, Args... args) {
    return has_memory_nodes(graph) ? CUDA_ERROR_NOT_SUPPORTED : target(graph, args...);
  }
};

}  // namespace unstick::intercept
