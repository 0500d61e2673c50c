#pragma once

#include "objects/graphs/graph_part.hpp"
#include "objects/graphs/node_plan.hpp"

namespace unstick::objects {

/// A graph as it was read, in terms that outlast an instance.
struct GraphPlan {
  struct Node {
    std::shared_ptr<GraphPart> part;
    NodePlan parameters;
    std::vector<std::pair<CUkernelNodeAttrID, CUkernelNodeAttrValue>> attributes = {};
    std::vector<GraphPlan> inner = {};  ///< A child graph, or the bodies of a conditional node.

    /// As `NodePlan::list_launch`, with the node's attributes.
    void list_launch(std::vector<NodeLaunch>& into) const;
  };

  /// Calls `visit` for this plan and for those inside it, at any depth.
  void for_each_plan(FunctionRef<void(const GraphPlan&)> visit) const;

  /// Null if there is none at any depth.
  Node* find(const GraphPart& node);

  /// Whether the plan's conditional handles have the values that making them again in order can give.
  bool has_counted_conditions() const;

  /// Fills an empty graph of the current instance. Throws `driver::Failure`.
  void build_in(CUgraph driver_side) const;

  /// Null for the outermost graph, and for a child that was taken from another, whose nodes stay the other
  /// graph's.
  std::shared_ptr<GraphPart> part;
  std::vector<GraphNotes::Condition> conditions;
  std::vector<Node> nodes;
  std::vector<size_t> from, to;
  std::vector<CUgraphEdgeData> edge_data;
};

/// Nothing if the node, the driver or the GPU has no such attribute.
std::optional<CUkernelNodeAttrValue> attribute_of(CUgraphNode node, CUkernelNodeAttrID id);

}  // namespace unstick::objects
