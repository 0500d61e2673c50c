#include "objects/graphs/graph_shape.hpp"

#include <unordered_map>
#include <unordered_set>

namespace unstick::objects::graph_shape {

std::vector<CUgraphNode> nodes_of(CUgraph graph) {
  size_t count = 0;
  DRIVER(cuGraphGetNodes).or_throw(graph, nullptr, &count);
  std::vector<CUgraphNode> nodes(count);
  if (count > 0) DRIVER(cuGraphGetNodes).or_throw(graph, nodes.data(), &count);
  return nodes;
}

CUgraphNodeType type_of(CUgraphNode node) {
  CUgraphNodeType type{};
  DRIVER(cuGraphNodeGetType).or_throw(node, &type);
  return type;
}

CUgraph child_of(CUgraphNode node) {
  CUgraph child = nullptr;
  DRIVER(cuGraphChildGraphNodeGetGraph).or_throw(node, &child);
  return child;
}

std::vector<CUgraph> graphs_in(CUgraphNode node, CUgraphNodeType type) {
  if (type == CU_GRAPH_NODE_TYPE_GRAPH) return {child_of(node)};
  const std::shared_ptr<GraphPart> part =
      type == CU_GRAPH_NODE_TYPE_CONDITIONAL ? GraphPart::find(node) : nullptr;
  std::vector<CUgraph> bodies;
  if (!part || !part->notes.conditional) return bodies;
  for (const auto& each : part->notes.conditional->bodies)
    bodies.push_back(static_cast<CUgraph>(each->driver_handle()));
  return bodies;
}

GraphPart::Set parts_in(CUgraph graph) {
  GraphPart::Set found;
  if (auto own = GraphPart::find(graph)) found.insert(std::move(own));
  for (CUgraphNode each : nodes_of(graph)) found.merge(parts_in(each));
  return found;
}

GraphPart::Set parts_in(CUgraphNode node) {
  GraphPart::Set found;
  if (auto own = GraphPart::find(node)) found.insert(std::move(own));
  for (CUgraph each : graphs_in(node, type_of(node))) found.merge(parts_in(each));
  return found;
}

bool follows_memory_node(CUgraphNode node) {
  std::unordered_set<CUgraphNode> seen;
  for (std::vector next{node}; !next.empty();) {
    const std::shared_ptr<GraphPart> part = GraphPart::find(next.back());
    if (part && (part->notes.allocates || part->notes.frees)) return true;
    const std::vector<CUgraphNode> before = dependencies_of(next.back()).nodes;
    next.pop_back();
    std::copy_if(before.begin(), before.end(), std::back_inserter(next),
                 [&](CUgraphNode each) { return seen.insert(each).second; });
  }
  return false;
}

Dependencies dependencies_of(CUgraphNode node) {
  size_t count = 0;
  DRIVER(cuGraphNodeGetDependencies_v2).or_throw(node, nullptr, nullptr, &count);
  Dependencies found{std::vector<CUgraphNode>(count), std::vector<CUgraphEdgeData>(count)};
  if (count > 0)
    DRIVER(cuGraphNodeGetDependencies_v2).or_throw(node, found.nodes.data(), found.edge_data.data(), &count);
  return found;
}

std::vector<CUgraphNode> in_pairing_order(CUgraph graph) {
  std::vector<CUgraphNode> order = nodes_of(graph);
  std::unordered_map<CUgraphNode, std::vector<CUgraphNode>> before;
  std::unordered_set<CUgraphNode> unplaced;
  for (CUgraphNode node : order) {
    for (CUgraphNode each : before[node] = dependencies_of(node).nodes) unplaced.insert(each);
  }
  std::erase_if(order, [&](CUgraphNode node) { return unplaced.contains(node); });
  for (size_t i = 0; i < order.size(); ++i) {
    for (CUgraphNode each : before[order[i]]) {
      if (unplaced.erase(each) != 0) order.push_back(each);
    }
  }
  return order;
}

bool has_several_exits(CUgraph graph) {
  const std::vector<CUgraphNode> nodes = nodes_of(graph);
  std::unordered_set<CUgraphNode> exits(nodes.begin(), nodes.end());
  for (CUgraphNode node : nodes) {
    for (CUgraphNode each : dependencies_of(node).nodes) exits.erase(each);
    const std::vector<CUgraph> inner = graphs_in(node, type_of(node));
    if (std::any_of(inner.begin(), inner.end(), has_several_exits)) return true;
  }
  return exits.size() > 1;
}

Traits traits_of(CUgraph graph) {
  Traits traits;
  for (std::vector<CUgraph> graphs{graph}; !graphs.empty();) {
    const std::vector<CUgraphNode> nodes = nodes_of(graphs.back());
    graphs.pop_back();
    for (CUgraphNode node : nodes) {
      const CUgraphNodeType type = type_of(node);
      for (CUgraph each : graphs_in(node, type)) graphs.push_back(each);
      traits.may_wait |= type == CU_GRAPH_NODE_TYPE_HOST || type == CU_GRAPH_NODE_TYPE_WAIT_EVENT ||
                         type == CU_GRAPH_NODE_TYPE_EXT_SEMAS_WAIT || type == CU_GRAPH_NODE_TYPE_BATCH_MEM_OP;
      traits.has_host_nodes |= type == CU_GRAPH_NODE_TYPE_HOST;
      traits.has_events |= is_event(type);
      traits.has_semaphores |= is_semaphore(type);
    }
  }
  return traits;
}

}  // namespace unstick::objects::graph_shape
