#pragma once

#include <vector>

#include "objects/graphs/graph_part.hpp"

/// The nodes and edges of a graph of the current instance. All of these throw `driver::Failure`.
namespace unstick::objects::graph_shape {

std::vector<CUgraphNode> nodes_of(CUgraph graph);
CUgraphNodeType type_of(CUgraphNode node);
CUgraph child_of(CUgraphNode node);

/// A node's child graph, or the bodies of a conditional node.
std::vector<CUgraph> graphs_in(CUgraphNode node, CUgraphNodeType type);

/// The parts that unstick knows of, at any depth, with that of the graph or the node itself.
GraphPart::Set parts_in(CUgraph graph);
GraphPart::Set parts_in(CUgraphNode node);

/// Whether a node is, or depends on, one that stands for an allocation or a free.
bool follows_memory_node(CUgraphNode node);

inline bool is_event(CUgraphNodeType type) {
  return type == CU_GRAPH_NODE_TYPE_WAIT_EVENT || type == CU_GRAPH_NODE_TYPE_EVENT_RECORD;
}

inline bool is_semaphore(CUgraphNodeType type) {
  return type == CU_GRAPH_NODE_TYPE_EXT_SEMAS_SIGNAL || type == CU_GRAPH_NODE_TYPE_EXT_SEMAS_WAIT;
}

struct Dependencies {
  std::vector<CUgraphNode> nodes;
  std::vector<CUgraphEdgeData> edge_data;
};
Dependencies dependencies_of(CUgraphNode node);

/// An update pairs the exit nodes of two graphs in order, and from there each node's dependencies in order.
/// So paired nodes have the same place here. Exit nodes are taken in the order that the driver lists them in,
/// since it shows no other.
std::vector<CUgraphNode> in_pairing_order(CUgraph graph);

/// In `graph`, or in any graph within it.
bool has_several_exits(CUgraph graph);

/// What follows from the types of a graph's nodes at any depth, which no update of an executable can change.
struct Traits {
  bool may_wait = false;  ///< For the host, or for work outside the graph.
  bool has_events = false;
  bool has_host_nodes = false;
  bool has_semaphores = false;
};
Traits traits_of(CUgraph graph);

}  // namespace unstick::objects::graph_shape
