// An instantiated graph: a list of steps that no longer depends on the graph that it came from.

#include <algorithm>

#include "graphs.hpp"

namespace sim {
namespace {

struct Step {
  unsigned long long node;
  Operation operation;
  std::vector<size_t> after = {};
  std::vector<Step> children = {};         ///< For a conditional node, an empty step around each body.
  std::vector<Reference> references = {};  ///< Of a child graph or a body.
  bool enabled = true;
};

using Steps = std::vector<Step>;

struct LastLaunch {
  unsigned long long stream = 0;
  Position end = 0;
};

struct Executable : Resource {
  using Handle = CUgraphExec;
  Steps steps;
  unsigned long long flags = 0;
  std::vector<Reference> references;
  Conditions conditions;
  LastLaunch last_launch;
  std::shared_ptr<void> presence = std::make_shared<bool>();
};

Executable& executable_of(CUgraphExec handle) { return get<Executable>(handle, CUDA_ERROR_INVALID_VALUE); }

Steps plan(const Graph& graph);

Step step_for(unsigned long long node, const Operation& operation) {
  Step step{node, operation};
  if (operation.parameters.type == CU_GRAPH_NODE_TYPE_GRAPH) {
    step.children = plan(graph_of(operation.parameters.graph.graph));
    step.references = graph_of(operation.parameters.graph.graph).references;
  }
  for (CUgraph body : operation.bodies)
    step.children.push_back(
        {0, Operation(CU_GRAPH_NODE_TYPE_EMPTY), {}, plan(graph_of(body)), graph_of(body).references});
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
  step.references = from.references;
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

void run_conditional(const Step& step);

/// Nothing for a step that only holds others, or that a body may not have.
std::optional<Work> work_of(const Step& step) {
  const CUgraphNodeParams& parameters = step.operation.parameters;
  switch (parameters.type) {
    case CU_GRAPH_NODE_TYPE_KERNEL:
      return kernel_work(step.operation);
    case CU_GRAPH_NODE_TYPE_MEMCPY:
      return copy_work(parameters.memcpy.copyParams);
    case CU_GRAPH_NODE_TYPE_MEMSET:
      return fill_work(parameters.memset);
    case CU_GRAPH_NODE_TYPE_BATCH_MEM_OP: {
      const auto& write = parameters.memOp.paramArray->writeValue;
      return fill_work({write.address, 0, write.value, sizeof write.value, 1, 1, parameters.memOp.ctx});
    }
    case CU_GRAPH_NODE_TYPE_CONDITIONAL:
      return Work{[step] { run_conditional(step); }};
    default:
      return std::nullopt;
  }
}

void run_body(const Step& body) {
  for (const Step& step : body.children) {
    if (!step.enabled) continue;
    if (const std::optional<Work> work = work_of(step)) {
      work->run();
    } else {
      run_body(step);
    }
  }
}

void run_conditional(const Step& step) {
  const CUDA_CONDITIONAL_NODE_PARAMS& conditional = step.operation.parameters.conditional;
  const unsigned& value = running_conditions()[conditional.handle];
  if (conditional.type == CU_GRAPH_COND_TYPE_WHILE) {
    while (value != 0) run_body(step.children[0]);
    return;
  }
  const unsigned chosen = conditional.type != CU_GRAPH_COND_TYPE_IF ? value : value != 0 ? 0 : 1;
  if (chosen < step.children.size()) run_body(step.children[chosen]);
}

/// Collects what a launch must keep until it has finished, and its nodes that allocate or free.
void gather(const Steps& steps, std::vector<Reference>& kept, std::vector<const Operation*>& memory_nodes) {
  for (const Step& step : steps) {
    kept.insert(kept.end(), step.references.begin(), step.references.end());
    if (step.operation.allocation) {
      kept.push_back(step.operation.allocation);
      memory_nodes.push_back(&step.operation);
    }
    gather(step.children, kept, memory_nodes);
  }
}

void queue_step(const Step& step, Stream& stream) {
  const CUgraphNodeParams& parameters = step.operation.parameters;
  if (!step.enabled) return;
  if (std::optional<Work> work = work_of(step)) {
    enqueue(stream, std::move(*work));
    return;
  }
  switch (parameters.type) {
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

Conditions& running_conditions() { return immortal<Conditions>(); }

SIM_API cuGraphInstantiateWithFlags(CUgraphExec* handle, CUgraph graph, unsigned long long flags) {
  return enter(__func__, [&] {
    require(handle != nullptr && flags < 2 * CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY);
    require(!graph_of(graph).is_exclusive() || graph_of(graph).executable.expired(),
            CUDA_ERROR_NOT_SUPPORTED);
    Steps steps = plan(graph_of(graph));
    auto& executable = create<Executable>({});
    executable.steps = std::move(steps);
    executable.flags = flags;
    executable.references = graph_of(graph).references;
    executable.conditions = graph_of(graph).conditions;
    graph_of(graph).executable = executable.presence;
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
    executable_of(executable).references = graph_of(graph).references;
    executable_of(executable).conditions = graph_of(graph).conditions;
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
    Executable& launched = executable_of(executable);
    std::vector<Reference> kept = launched.references;
    std::vector<const Operation*> memory_nodes;
    gather(launched.steps, kept, memory_nodes);
    launch_memory_nodes(memory_nodes,
                        (launched.flags & CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH) != 0);
    // Graphs with conditions share `running_conditions`, so they take turns as launches of one graph do.
    LastLaunch& last = launched.conditions.empty() ? launched.last_launch : immortal<LastLaunch>();
    if (last.end != 0 && last.stream != stream.id) enqueue(stream, {.after = {last.end}});
    if (!launched.conditions.empty())
      enqueue(stream, {[initial = launched.conditions] { running_conditions() = initial; }});
    for (const Step& step : launched.steps) queue_step(step, stream);
    if (!kept.empty()) enqueue(stream, {[kept] {}});
    last = {stream.id, stream.last};
  });
}

}  // namespace sim
