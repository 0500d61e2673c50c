// An instantiated graph: a list of steps that no longer depends on the graph that it came from.

#include <algorithm>

#include "graphs.hpp"

namespace unstick::sim {
namespace {

struct Step {
  unsigned long long node;
  Operation operation;
  std::vector<size_t> after = {};
  std::vector<Step> children = {};
  bool enabled = true;
};

using Steps = std::vector<Step>;

struct Executable : Resource {
  using Handle = CUgraphExec;
  Steps steps;
  unsigned long long flags = 0;
  std::vector<Reference> references;
};

Executable& executable_of(CUgraphExec handle) { return get<Executable>(handle, CUDA_ERROR_INVALID_VALUE); }

Steps plan(const Graph& graph);

Step step_for(unsigned long long node, const Operation& operation) {
  Step step{node, operation};
  if (operation.parameters.type == CU_GRAPH_NODE_TYPE_GRAPH)
    step.children = plan(graph_of(operation.parameters.graph.graph));
  return step;
}

/// Of the nodes that are ready the newest goes first, so that a missing edge changes the result.
Steps plan(const Graph& graph) {
  Steps steps;
  std::map<const Node*, size_t> places;
  const auto is_ready = [&](const Node* node) {
    return !places.contains(node) &&
           std::all_of(graph.edges.begin(), graph.edges.end(),
                       [&](const Edge& edge) { return edge.to != node || places.contains(edge.from); });
  };
  while (steps.size() < graph.nodes.size()) {
    const auto next = std::find_if(graph.nodes.rbegin(), graph.nodes.rend(), is_ready);
    require(next != graph.nodes.rend());
    places[*next] = steps.size();
    steps.push_back(step_for((*next)->id, (*next)->operation));
    for (const Edge& edge : graph.edges) {
      if (edge.to == *next) steps.back().after.push_back(places[edge.from]);
    }
  }
  return steps;
}

CUgraphExecUpdateResult compare(const Steps& old, const Steps& updated) {
  if (old.size() != updated.size()) return CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED;
  for (size_t i = 0; i < old.size(); ++i) {
    if (old[i].after != updated[i].after) return CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED;
    if (old[i].operation.parameters.type != updated[i].operation.parameters.type)
      return CU_GRAPH_EXEC_UPDATE_ERROR_NODE_TYPE_CHANGED;
    const CUgraphExecUpdateResult inner = compare(old[i].children, updated[i].children);
    if (inner != CU_GRAPH_EXEC_UPDATE_SUCCESS) return inner;
  }
  return CU_GRAPH_EXEC_UPDATE_SUCCESS;
}

/// A step keeps the node that names it, and whether it is enabled.
void update(Step& step, const Step& from) {
  step.operation = from.operation;
  for (size_t i = 0; i < step.children.size(); ++i) update(step.children[i], from.children[i]);
}

Step* find_step(Steps& steps, const Node& node) {
  for (Step& step : steps) {
    if (step.node == node.id) return &step;
    if (Step* inner = find_step(step.children, node)) return inner;
  }
  return nullptr;
}

Step& step_of(CUgraphExec executable, CUgraphNode node) {
  return out(find_step(executable_of(executable).steps, node_of(node)));
}

bool& enabled_flag(CUgraphExec executable, CUgraphNode node) {
  Step& step = step_of(executable, node);
  const CUgraphNodeType type = step.operation.parameters.type;
  require(type == CU_GRAPH_NODE_TYPE_KERNEL || type == CU_GRAPH_NODE_TYPE_MEMCPY ||
          type == CU_GRAPH_NODE_TYPE_MEMSET);
  return step.enabled;
}

void set_step(Step& step, const CUgraphNodeParams& parameters) {
  const Step updated = step_for(step.node, operation_from(parameters));
  require(parameters.type == step.operation.parameters.type);
  require(compare(step.children, updated.children) == CU_GRAPH_EXEC_UPDATE_SUCCESS);
  update(step, updated);
}

void queue_step(const Step& step, Stream& stream) {
  const CUgraphNodeParams& parameters = step.operation.parameters;
  if (!step.enabled) return;
  switch (parameters.type) {
    case CU_GRAPH_NODE_TYPE_KERNEL:
      enqueue(stream, kernel_work(step.operation));
      break;
    case CU_GRAPH_NODE_TYPE_MEMCPY:
      enqueue(stream, copy_work(parameters.memcpy.copyParams));
      break;
    case CU_GRAPH_NODE_TYPE_MEMSET:
      enqueue(stream, fill_work(parameters.memset));
      break;
    case CU_GRAPH_NODE_TYPE_HOST:
      enqueue_host_code(stream, {[host = parameters.host] { host.fn(host.userData); }});
      break;
    case CU_GRAPH_NODE_TYPE_EVENT_RECORD:
      queue_record(parameters.eventRecord.event, stream);
      break;
    case CU_GRAPH_NODE_TYPE_WAIT_EVENT:
      queue_wait(parameters.eventWait.event, stream);
      break;
    default:
      for (const Step& child : step.children) queue_step(child, stream);
  }
}

}  // namespace

SIM_API cuGraphInstantiateWithFlags(CUgraphExec* handle, CUgraph graph, unsigned long long flags) {
  return enter(__func__, [&] {
    require(handle != nullptr && flags < 2 * CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY);
    Steps steps = plan(graph_of(graph));
    auto& executable = create<Executable>({});
    executable.steps = std::move(steps);
    executable.flags = flags;
    executable.references = graph_of(graph).references;
    *handle = handle_of(executable);
  });
}

SIM_API cuGraphExecDestroy(CUgraphExec executable) {
  return enter(__func__, Needs::init, [&] { destroy(executable_of(executable)); });
}

SIM_API cuGraphExecGetFlags(CUgraphExec executable, cuuint64_t* flags) {
  return enter(__func__, Needs::init, [&] {
    // The real driver leaves this one out.
    out(flags) = executable_of(executable).flags & ~cuuint64_t{CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY};
  });
}

SIM_API cuGraphExecUpdate_v2(CUgraphExec executable, CUgraph graph, CUgraphExecUpdateResultInfo* info) {
  return enter(__func__, [&] {
    Steps& steps = executable_of(executable).steps;
    const Steps updated = plan(graph_of(graph));
    out(info) = {compare(steps, updated), nullptr, nullptr};
    require(info->result == CU_GRAPH_EXEC_UPDATE_SUCCESS, CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE);
    for (size_t i = 0; i < steps.size(); ++i) update(steps[i], updated[i]);
  });
}

SIM_API cuGraphExecNodeSetParams(CUgraphExec executable, CUgraphNode node, CUgraphNodeParams* parameters) {
  return enter(__func__, [&] { set_step(step_of(executable, node), out(parameters)); });
}

SIM_API cuGraphExecKernelNodeSetParams_v2(CUgraphExec executable, CUgraphNode node,
                                          const CUDA_KERNEL_NODE_PARAMS* kernel) {
  return enter(__func__, [&] { set_step(step_of(executable, node), general(out(kernel))); });
}

SIM_API cuGraphNodeSetEnabled(CUgraphExec executable, CUgraphNode node, unsigned enabled) {
  return enter(__func__, [&] { enabled_flag(executable, node) = enabled != 0; });
}

SIM_API cuGraphNodeGetEnabled(CUgraphExec executable, CUgraphNode node, unsigned* enabled) {
  return enter(__func__, Needs::init, [&] { out(enabled) = enabled_flag(executable, node) ? 1 : 0; });
}

SIM_API cuGraphUpload(CUgraphExec executable, CUstream handle) {
  return enter(__func__, [&] {
    stream_of(handle);
    executable_of(executable);
  });
}

SIM_API cuGraphLaunch(CUgraphExec executable, CUstream handle) {
  return enter(__func__, [&] {
    Stream& stream = stream_of(handle);
    for (const Step& step : executable_of(executable).steps) queue_step(step, stream);
  });
}

}  // namespace unstick::sim
