#pragma once

#include "intercept/calls/memory_nodes.hpp"

/// The calls that add, change, describe or destroy a node, where the driver's own record is not enough.
namespace unstick::intercept {

CUresult add_node(const Site& site, const NodePlace& place, CUgraphNodeParams* parameters,
                  FunctionRef<CUresult()> in_driver);

struct AddsNode : Policy {
  template <class Driver, class... Rest>
  static CUresult run(Driver target, CUgraphNode* node, CUgraph graph, const CUgraphNode* after,
                      Rest... rest) {
    const NodePlace place{node, graph, after, first_of<const CUgraphEdgeData*>(rest...),
                          first_of<size_t>(rest...)};
    return add_node(target.site, place, first_of<CUgraphNodeParams*>(rest...),
                    [&] { return target(node, graph, after, rest...); });
  }
};

struct AddsSemaphoreNode : Policy {
  template <class Driver, class... Rest>
  static CUresult run(Driver target, CUgraphNode* node, CUgraph graph, Rest... rest) {
    const CUresult result = target(node, graph, rest...);
    if (result == CUDA_SUCCESS)
      objects::Graph::part_in({graph}, to_driver(*node))
          ->notes.blockers.add(objects::GraphBlockers::semaphore);
    return result;
  }
};

CUresult add_child_node(Target<CUgraphNode*, CUgraph, const CUgraphNode*, size_t, CUgraph> target,
                        CUgraphNode* node, CUgraph graph, const CUgraphNode* after, size_t count,
                        CUgraph child);
CUresult create_condition(Target<CUgraphConditionalHandle*, CUgraph, CUcontext, unsigned, unsigned> target,
                          CUgraphConditionalHandle* handle, CUgraph graph, CUcontext context,
                          unsigned initial, unsigned flags);

CUresult set_node(Target<CUgraphNode, CUgraphNodeParams*> target, CUgraphNode node,
                  CUgraphNodeParams* parameters);
CUresult set_node_attribute(Target<CUgraphNode, CUkernelNodeAttrID, const CUkernelNodeAttrValue*> target,
                            CUgraphNode node, CUkernelNodeAttrID id, const CUkernelNodeAttrValue* value);
CUresult destroy_node(Target<CUgraphNode> target, CUgraphNode node);

/// `parameters` are as the program has just been given them.
void mark_shown(CUgraphNode node, const CUgraphNodeParams& parameters);

/// For a call whose result points into the driver's memory.
struct DescribesNode : Policy {
  template <class Typed>
  static CUresult run(Target<CUgraphNode, Typed*> target, CUgraphNode node, Typed* parameters) {
    const CUresult result = target(node, parameters);
    if (result == CUDA_SUCCESS) mark_shown(node, objects::general(*parameters));
    return result;
  }
};

}  // namespace unstick::intercept
