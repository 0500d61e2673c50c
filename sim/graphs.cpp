// The shape of a graph: its nodes and edges.

#include "graphs.hpp"

#include <algorithm>

namespace sim {
namespace {

/// A child graph's ownership, which follows its handle, and which older headers don't name.
bool is_moved_to_parent(const Operation& operation) {
  return static_cast<unsigned>(operation.parameters.reserved1[1]) == 1;
}

Node& find_in(const Graph& cloned, const Node& original) {
  for (Node* node : cloned.nodes) {
    if (node->cloned_from == original.id) return *node;
  }
  throw Error{CUDA_ERROR_INVALID_VALUE};
}

Graph& clone(const Graph& original, const Node* parent) {
  require(!original.is_exclusive(), CUDA_ERROR_NOT_SUPPORTED);
  auto& made = create<Graph>({parent});
  made.references = original.references;
  for (const Node* node : original.nodes) add_node(made, {}, node->operation).cloned_from = node->id;
  for (const Edge& edge : original.edges)
    made.edges.push_back({&find_in(made, *edge.from), &find_in(made, *edge.to), edge.data});
  return made;
}

void connect(Graph& graph, const Node& from, const Node& to, CUgraphEdgeData data) {
  require(from.graph == &graph && to.graph == &graph && &from != &to);
  for (const Edge& edge : graph.edges) require(edge.from != &from || edge.to != &to);
  graph.edges.push_back({&from, &to, data});
}

}  // namespace

bool Graph::has_memory_nodes() const {
  return std::any_of(nodes.begin(), nodes.end(),
                     [](const Node* each) { return each->operation.allocation != nullptr; });
}

Operation operation_from(const CUgraphNodeParams& parameters) {
  Operation operation(parameters.type);
  operation.parameters = parameters;
  switch (parameters.type) {
    case CU_GRAPH_NODE_TYPE_KERNEL:
      return kernel_operation(parameters.kernel);
    case CU_GRAPH_NODE_TYPE_MEMCPY:
      context_of(parameters.memcpy.copyCtx);
      copy_work(parameters.memcpy.copyParams);
      break;
    case CU_GRAPH_NODE_TYPE_MEMSET:
      context_of(parameters.memset.ctx);
      fill_work(parameters.memset);
      break;
    case CU_GRAPH_NODE_TYPE_BATCH_MEM_OP: {
      CUDA_BATCH_MEM_OP_NODE_PARAMS_v2& batch = operation.parameters.memOp;
      context_of(batch.ctx);
      operation.writes = std::make_shared<std::vector<CUstreamBatchMemOpParams>>(
          batch.paramArray, batch.paramArray + batch.count);
      batch.paramArray = operation.writes->data();
      require(batch.count == 1 && batch.paramArray->operation == CU_STREAM_MEM_OP_WRITE_VALUE_32,
              CUDA_ERROR_NOT_SUPPORTED);
      require(batch.paramArray->writeValue.flags == 0);
      break;
    }
    case CU_GRAPH_NODE_TYPE_HOST:
      require(parameters.host.fn != nullptr);
      break;
    case CU_GRAPH_NODE_TYPE_GRAPH:
      graph_of(parameters.graph.graph);
      break;
    case CU_GRAPH_NODE_TYPE_MEM_ALLOC:
      return allocation_operation(parameters.alloc);
    case CU_GRAPH_NODE_TYPE_MEM_FREE:
      return free_operation(parameters.free.dptr);
    case CU_GRAPH_NODE_TYPE_CONDITIONAL:
      context_of(parameters.conditional.ctx);
      require(parameters.conditional.size != 0);
      break;
    case CU_GRAPH_NODE_TYPE_EVENT_RECORD:
    case CU_GRAPH_NODE_TYPE_WAIT_EVENT:
      get<Event>(parameters.eventRecord.event, CUDA_ERROR_INVALID_VALUE);
      break;
    default:
      require(parameters.type == CU_GRAPH_NODE_TYPE_EMPTY, CUDA_ERROR_NOT_SUPPORTED);
  }
  return operation;
}

void assign(Node& node, Operation operation) {
  if (operation.parameters.type == CU_GRAPH_NODE_TYPE_GRAPH) {
    CUgraph& child = operation.parameters.graph.graph;
    if (is_moved_to_parent(operation)) {
      graph_of(child).set_owners({&node});
    } else {
      child = handle_of(clone(graph_of(child), &node));
    }
    operation.parameters.reserved1[1] = 0;
  }
  if (operation.parameters.type == CU_GRAPH_NODE_TYPE_CONDITIONAL) {
    for (unsigned i = 0; i < operation.parameters.conditional.size; ++i) {
      auto& body = create<Graph>({&node});
      body.outer = node.graph;
      operation.bodies.push_back(handle_of(body));
    }
  }
  if (node.operation.parameters.type == CU_GRAPH_NODE_TYPE_GRAPH)
    destroy(graph_of(node.operation.parameters.graph.graph));
  node.operation = std::move(operation);
}

Node& add_node(Graph& graph, std::span<const CUgraphNode> dependencies, const Operation& operation,
               const CUgraphEdgeData* data) {
  for (CUgraphNode each : dependencies) require(node_of(each).graph == &graph);
  if (operation.parameters.type == CU_GRAPH_NODE_TYPE_CONDITIONAL)
    require(graph.outermost().conditions.contains(operation.parameters.conditional.handle));
  if (operation.parameters.type == CU_GRAPH_NODE_TYPE_GRAPH && !is_moved_to_parent(operation))
    require(!graph_of(operation.parameters.graph.graph).is_exclusive(), CUDA_ERROR_NOT_SUPPORTED);
  require(!operation.allocation || graph.outer == nullptr, CUDA_ERROR_NOT_SUPPORTED);
  auto& node = create<Node>({&graph});
  node.graph = &graph;
  assign(node, operation);
  graph.nodes.push_back(&node);
  for (CUgraphNode each : dependencies)
    connect(graph, node_of(each), node, data != nullptr ? *data++ : CUgraphEdgeData{});
  return node;
}

SIM_API cuGraphCreate(CUgraph* graph, unsigned flags) {
  return enter(__func__, [&] {
    require(graph != nullptr && flags == 0);
    *graph = handle_of(create<Graph>({}));
  });
}

SIM_API cuGraphConditionalHandleCreate(CUgraphConditionalHandle* handle, CUgraph graph, CUcontext context,
                                       unsigned initial, unsigned flags) {
  return enter(__func__, [&] {
    context_of(context);
    Conditions& conditions = graph_of(graph).outermost().conditions;
    out(handle) = conditions.size() + 1;
    conditions[*handle] = flags == CU_GRAPH_COND_ASSIGN_DEFAULT ? initial : 0;
  });
}

SIM_API cuGraphDestroy(CUgraph graph) {
  return enter(__func__, Needs::init, [&] {
    for (const Object* owner : graph_of(graph).owners) require(owner == nullptr);
    destroy(graph_of(graph));
  });
}

SIM_API cuGraphClone(CUgraph* made, CUgraph original) {
  return inspect(__func__, [&] { out(made) = handle_of(clone(graph_of(original), nullptr)); });
}

SIM_API cuGraphNodeFindInClone(CUgraphNode* node, CUgraphNode original, CUgraph cloned) {
  return inspect(__func__, [&] { out(node) = handle_of(find_in(graph_of(cloned), node_of(original))); });
}

SIM_API cuGraphGetNodes(CUgraph graph, CUgraphNode* nodes, size_t* count) {
  return inspect(__func__, [&] {
    const auto& all = graph_of(graph).nodes;
    out(count) = nodes != nullptr ? std::min(out(count), all.size()) : all.size();
    for (size_t i = 0; nodes != nullptr && i < *count; ++i) nodes[i] = handle_of(*all[i]);
  });
}

SIM_API cuGraphGetEdges_v2(CUgraph graph, CUgraphNode* from, CUgraphNode* to, CUgraphEdgeData* data,
                           size_t* count) {
  return inspect(__func__, [&] {
    const auto& all = graph_of(graph).edges;
    require((from == nullptr) == (to == nullptr));
    out(count) = from != nullptr ? std::min(out(count), all.size()) : all.size();
    for (size_t i = 0; from != nullptr && i < *count; ++i) {
      from[i] = handle_of(*all[i].from);
      to[i] = handle_of(*all[i].to);
      if (data != nullptr) data[i] = all[i].data;
    }
  });
}

SIM_API cuGraphNodeGetDependencies_v2(CUgraphNode handle, CUgraphNode* before, CUgraphEdgeData* data,
                                      size_t* count) {
  return inspect(__func__, [&] {
    const Node& node = node_of(handle);
    std::vector<Edge> all = node.graph->edges;
    std::erase_if(all, [&](const Edge& edge) { return edge.to != &node; });
    out(count) = before != nullptr ? std::min(out(count), all.size()) : all.size();
    for (size_t i = 0; before != nullptr && i < *count; ++i) {
      before[i] = handle_of(*all[i].from);
      if (data != nullptr) data[i] = all[i].data;
    }
  });
}

SIM_API cuGraphAddDependencies_v2(CUgraph graph, const CUgraphNode* from, const CUgraphNode* to,
                                  const CUgraphEdgeData* data, size_t count) {
  return enter(__func__, [&] {
    require(count == 0 || (from != nullptr && to != nullptr));
    for (size_t i = 0; i < count; ++i)
      connect(graph_of(graph), node_of(from[i]), node_of(to[i]),
              data != nullptr ? data[i] : CUgraphEdgeData{});
  });
}

SIM_API cuGraphRemoveDependencies_v2(CUgraph graph, const CUgraphNode* from, const CUgraphNode* to,
                                     const CUgraphEdgeData*, size_t count) {
  return enter(__func__, [&] {
    require(!graph_of(graph).has_memory_nodes(), CUDA_ERROR_NOT_SUPPORTED);
    for (size_t i = 0; i < count; ++i) {
      const auto is_it = [&](const Edge& edge) {
        return edge.from == &node_of(from[i]) && edge.to == &node_of(to[i]);
      };
      require(std::erase_if(graph_of(graph).edges, is_it) == 1);
    }
  });
}

SIM_API cuGraphDestroyNode(CUgraphNode handle) {
  return enter(__func__, [&] {
    const Node* node = &node_of(handle);
    require(!node->graph->has_memory_nodes(), CUDA_ERROR_NOT_SUPPORTED);
    std::erase(node->graph->nodes, node);
    std::erase_if(node->graph->edges, [&](const Edge& edge) { return edge.from == node || edge.to == node; });
    destroy(*node);
  });
}

}  // namespace sim
