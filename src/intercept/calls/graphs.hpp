#pragma once

#include "intercept/calls/graph_nodes.hpp"
#include "intercept/calls/user_objects.hpp"

namespace unstick::intercept {

/// Lists a graph that the driver has just made, and puts the app handle in its place.
void record_graph(CUgraph& graph, CUgraph source = nullptr);

CUresult create_graph(Target<CUgraph*, unsigned> target, CUgraph* graph, unsigned flags);
CUresult clone_graph(Target<CUgraph*, CUgraph> target, CUgraph* clone, CUgraph original);
CUresult destroy_graph(Target<CUgraph> target, CUgraph graph);
CUresult find_in_clone(Target<CUgraphNode*, CUgraphNode, CUgraph> target, CUgraphNode* twin, CUgraphNode node,
                       CUgraph clone);
CUresult get_child_graph(Target<CUgraphNode, CUgraph*> target, CUgraphNode node, CUgraph* child);

/// `parameters` is null for a call that has only `flags`.
CUresult instantiate(CUgraphExec* executable, CUgraph graph, cuuint64_t flags,
                     CUDA_GRAPH_INSTANTIATE_PARAMS* parameters, FunctionRef<CUresult()> in_driver);

struct Instantiates : Policy {
  template <class Driver, class... Args>
  static CUresult run(Driver target, CUgraphExec* executable, CUgraph graph, Args... args) {
    return instantiate(executable, graph, first_of<unsigned long long>(args...),
                       first_of<CUDA_GRAPH_INSTANTIATE_PARAMS*>(args...),
                       [&] { return target(executable, graph, args...); });
  }
};

CUresult destroy_executable(Target<CUgraphExec> target, CUgraphExec executable);

CUresult launch_graph(Target<CUgraphExec, CUstream> target, CUgraphExec graph, CUstream stream);
CUresult upload_graph(Target<CUgraphExec, CUstream> target, CUgraphExec graph, CUstream stream);

/// Where an update says why it failed. Any of these may be null.
struct UpdateOutcome {
  CUgraphExecUpdateResult* result;
  CUgraphNode* node;
  CUgraphNode* from_node = nullptr;
};

CUresult update_executable(CUgraphExec executable, CUgraph graph, UpdateOutcome outcome,
                           FunctionRef<CUresult()> in_driver);

struct UpdatesExecutable : Policy {
  template <class Driver, class... Results>
  static CUresult run(Driver target, CUgraphExec executable, CUgraph graph, Results... results) {
    auto* info = first_of<CUgraphExecUpdateResultInfo*>(results...);
    return update_executable(executable, graph,
                             info != nullptr
                                 ? UpdateOutcome{&info->result, &info->errorNode, &info->errorFromNode}
                                 : UpdateOutcome{first_of<CUgraphExecUpdateResult*>(results...),
                                                 first_of<CUgraphNode*>(results...)},
                             [&] { return target(executable, graph, results...); });
  }
};

/// A call about one node of an executable graph. `type` is the node's, if the arguments don't show it.
template <CUgraphNodeType type = CU_GRAPH_NODE_TYPE_EMPTY>
struct ChangesNode : Policy {
  template <class Driver, class... Args>
  static CUresult run(Driver target, CUgraphExec executable, CUgraphNode node, Args... args) {
    objects::Executable* known = registry<objects::Executable>().find({executable});
    if (known == nullptr) return target(executable, node, args...);
    target.site.names_graph = true;  // No graph but the executable one gets the change.
    if constexpr (type == CU_GRAPH_NODE_TYPE_EVENT_RECORD) to_driver_unseen(args...);
    CUgraph child = child_in(args...);
    if (child != nullptr && has_memory_nodes(child)) return CUDA_ERROR_NOT_SUPPORTED;
    const objects::Owned of_child = objects::GraphContents({child}, to_driver(child)).owned();
    std::optional<objects::LaunchHold> hold(std::in_place, to_driver(child), of_child);
    const CUresult result = target.raw(known->driver_handle(), known->driver_node({node}),
                                       Argument<Args>(args, target.site).driver_side...);
    hold.reset();  // Before the child is cloned.
    if (result != CUDA_SUCCESS) return result;
    if (child != nullptr) {
      known->record_child({node}, to_driver(child), of_child);
    } else if constexpr (!OneOf<CUgraph, Args...>) {
      note(*known, {node}, args...);
    }
    return result;
  }

 private:
  using Node = AppHandle<CUgraphNode>;

  /// Null if the call gives the node no child graph.
  template <class... Args>
  static CUgraph child_in(Args... args) {
    const auto* any = first_of<CUgraphNodeParams*>(args...);
    return any != nullptr && any->type == CU_GRAPH_NODE_TYPE_GRAPH ? any->graph.graph
                                                                   : first_of<CUgraph>(args...);
  }

  static void note(objects::Executable& executable, Node node, unsigned is_enabled) {
    executable.mark_enabled(node, is_enabled);
  }
  static void note(objects::Executable&, Node, unsigned*) {}

  static void note(objects::Executable& executable, Node node, CUevent event) {
    CUgraphNodeParams parameters = objects::blank_node(type);
    parameters.eventWait.event = event;
    executable.record_parameters(node, parameters);
  }

  template <class Typed, class... Context>
  static void note(objects::Executable& executable, Node node, const Typed* typed, Context... context) {
    executable.record_parameters(node, objects::general(*typed, context...));
  }
};

}  // namespace unstick::intercept
