// Graphs and their nodes. Whatever only reads one still works after a fault, as in the real driver.

#include "graphs.hpp"

#include <algorithm>

namespace unstick::sim {
namespace {

struct UserObject : Resource {
  using Handle = CUuserObject;
  std::vector<Reference> references;  ///< The program's own.
};

Graph& clone(const Graph& original, const Node* parent);

void assign(Node& node, Operation operation) {
  if (operation.parameters.type == CU_GRAPH_NODE_TYPE_GRAPH) {
    CUgraph& child = operation.parameters.graph.graph;
    child = handle_of(clone(graph_of(child), &node));
  }
  if (node.operation.parameters.type == CU_GRAPH_NODE_TYPE_GRAPH)
    destroy(graph_of(node.operation.parameters.graph.graph));
  node.operation = std::move(operation);
}

Node& find_in(const Graph& cloned, const Node& original) {
  for (Node* node : cloned.nodes) {
    if (node->cloned_from == original.id) return *node;
  }
  throw Error{CUDA_ERROR_INVALID_VALUE};
}

Graph& clone(const Graph& original, const Node* parent) {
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
    assign(node, operation);
  });
}

const CUgraphNodeParams& parameters_of(CUgraphNode node, CUgraphNodeType type) {
  require(node_of(node).operation.parameters.type == type);
  return node_of(node).operation.parameters;
}

int& priority_of(CUgraphNode node, CUkernelNodeAttrID attribute) {
  parameters_of(node, CU_GRAPH_NODE_TYPE_KERNEL);
  require(attribute == CU_LAUNCH_ATTRIBUTE_PRIORITY);
  return node_of(node).operation.priority;
}

CUresult inspect(const char* name, FunctionRef<void()> body) { return enter(name, Needs::init, body); }

}  // namespace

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
    case CU_GRAPH_NODE_TYPE_HOST:
      require(parameters.host.fn != nullptr);
      break;
    case CU_GRAPH_NODE_TYPE_GRAPH:
      graph_of(parameters.graph.graph);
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

Node& add_node(Graph& graph, std::span<const CUgraphNode> dependencies, const Operation& operation,
               const CUgraphEdgeData* data) {
  for (CUgraphNode each : dependencies) require(node_of(each).graph == &graph);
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

SIM_API cuGraphDestroyNode(CUgraphNode handle) {
  return enter(__func__, [&] {
    const Node* node = &node_of(handle);
    std::erase(node->graph->nodes, node);
    std::erase_if(node->graph->edges, [&](const Edge& edge) { return edge.from == node || edge.to == node; });
    destroy(*node);
  });
}

SIM_API cuGraphNodeGetType(CUgraphNode node, CUgraphNodeType* type) {
  return inspect(__func__, [&] { out(type) = node_of(node).operation.parameters.type; });
}

SIM_API cuGraphAddNode_v2(CUgraphNode* node, CUgraph graph, const CUgraphNode* after,
                          const CUgraphEdgeData* data, size_t count, CUgraphNodeParams* parameters) {
  const auto describe = [&] { return out(parameters); };
  return add_described(__func__, node, graph, after, count, describe, data);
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
  return enter(__func__, [&] { priority_of(node, attribute) = out(value).priority; });
}

SIM_API cuGraphKernelNodeGetAttribute(CUgraphNode node, CUkernelNodeAttrID attribute,
                                      CUkernelNodeAttrValue* value) {
  return inspect(__func__, [&] { out(value).priority = priority_of(node, attribute); });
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

SIM_API cuUserObjectCreate(CUuserObject* handle, void* data, CUhostFn destructor, unsigned count,
                           unsigned flags) {
  return enter(__func__, [&] {
    require(handle != nullptr && destructor != nullptr && count != 0);
    require(flags == CU_USER_OBJECT_NO_DESTRUCTOR_SYNC);
    auto& object = create<UserObject>({});
    object.references.assign(count, Reference(data, [&object, destructor](void* released) {
                               before_return([&object, destructor, released] {
                                 destroy(object);
                                 unlocked([&] { destructor(released); });
                               });
                             }));
    *handle = handle_of(object);
  });
}

SIM_API cuUserObjectRelease(CUuserObject handle, unsigned count) {
  return enter(__func__, [&] {
    auto& references = get<UserObject>(handle, CUDA_ERROR_INVALID_VALUE).references;
    require(count != 0 && count <= references.size());
    references.resize(references.size() - count);
  });
}

SIM_API cuGraphRetainUserObject(CUgraph graph, CUuserObject handle, unsigned count, unsigned flags) {
  return enter(__func__, [&] {
    auto& references = get<UserObject>(handle, CUDA_ERROR_INVALID_VALUE).references;
    const size_t moved = flags == CU_GRAPH_USER_OBJECT_MOVE ? count : 0;
    require(count != 0 && !references.empty() && moved <= references.size());
    graph_of(graph).references.push_back(references.back());
    references.resize(references.size() - moved);
  });
}

}  // namespace unstick::sim
