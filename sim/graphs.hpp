#pragma once

#include <cstring>
#include <span>

#include "operations.hpp"

namespace sim {

struct Graph;

struct Node : Resource {
  using Handle = CUgraphNode;
  Graph* graph = nullptr;
  Operation operation{CU_GRAPH_NODE_TYPE_EMPTY};
  unsigned long long id = next_id();  ///< Unlike a handle, never used again.
  unsigned long long cloned_from = 0;
};

struct Edge {
  const Node* from;
  const Node* to;
  CUgraphEdgeData data;
};

/// One reference to a user object.
using Reference = std::shared_ptr<void>;

struct Graph : Resource {
  using Handle = CUgraph;
  std::vector<Node*> nodes;
  std::vector<Edge> edges;
  std::vector<Reference> references;
  Graph* outer = nullptr;  ///< For a conditional node's body.
  Conditions conditions;   ///< Their initial values. The outermost graph has those of its bodies too.
  std::weak_ptr<void> executable;

  Graph& outermost() { return outer != nullptr ? outer->outermost() : *this; }
  bool has_memory_nodes() const;

  /// Such a graph can't be cloned, and can have only one executable at a time.
  bool is_exclusive() const { return has_memory_nodes() || outer != nullptr || !conditions.empty(); }
};

inline Graph& graph_of(CUgraph handle) { return get<Graph>(handle, CUDA_ERROR_INVALID_VALUE); }
inline Node& node_of(CUgraphNode handle) { return get<Node>(handle, CUDA_ERROR_INVALID_VALUE); }

/// Whatever only reads a graph still works after a fault, as in the real driver.
inline CUresult inspect(const char* name, FunctionRef<void()> body) { return enter(name, Needs::init, body); }

/// Checks the parameters, and copies a kernel's arguments.
Operation operation_from(const CUgraphNodeParams& parameters);

/// The node of a child graph gets a clone of it.
void assign(Node& node, Operation operation);
Node& add_node(Graph& graph, std::span<const CUgraphNode> dependencies, const Operation& operation,
               const CUgraphEdgeData* data = nullptr);

/// The versions of a structure of parameters differ only in the fields at their ends.
template <class To, class From>
To as_version(const From& from) {
  To to{};
  std::memcpy(&to, &from, std::min(sizeof to, sizeof from));
  return to;
}

inline CUgraphNodeParams general(const CUDA_KERNEL_NODE_PARAMS& kernel) {
  CUgraphNodeParams parameters = Operation(CU_GRAPH_NODE_TYPE_KERNEL).parameters;
  parameters.kernel = as_version<CUDA_KERNEL_NODE_PARAMS_v3>(kernel);
  return parameters;
}

}  // namespace sim
