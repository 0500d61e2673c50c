#pragma once

#include "shim/graph_nodes.hpp"
#include "shim/user_objects.hpp"

namespace unstick::shim {

/// Lists a graph that the driver has just made, and puts the program's handle in its place.
void note_graph(CUgraph& graph, CUgraph source = nullptr);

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

/// `outcome` is where the call says why it failed, or null.
CUresult update_executable(CUgraphExec executable, CUgraph graph, CUgraphExecUpdateResult* outcome,
                           FunctionRef<CUresult()> in_driver);

struct UpdatesExecutable : Policy {
  template <class Driver, class... Results>
  static CUresult run(Driver target, CUgraphExec executable, CUgraph graph, Results... results) {
    auto* info = first_of<CUgraphExecUpdateResultInfo*>(results...);
    return update_executable(executable, graph,
                             info != nullptr ? &info->result : first_of<CUgraphExecUpdateResult*>(results...),
                             [&] { return target(executable, graph, results...); });
  }
};

/// A call about one node of an executable graph. `type` is the node's, if the arguments don't show it.
template <CUgraphNodeType type = CU_GRAPH_NODE_TYPE_EMPTY>
struct ChangesNode : Policy {
  template <class Driver, class... Args>
  static CUresult run(Driver target, CUgraphExec executable, CUgraphNode node, Args... args) {
    state::Executable* known = registry<state::Executable>().find({executable});
    if (known == nullptr) return target(executable, node, args...);
    target.site.names_graph = true;  // No graph but the executable one gets the change.
    if constexpr (type == CU_GRAPH_NODE_TYPE_EVENT_RECORD) to_real_unseen(args...);
    CUgraph child = child_in(args...);
    if (child != nullptr && has_memory_nodes(child)) return CUDA_ERROR_NOT_SUPPORTED;
    const state::Owned of_child = state::GraphContents({child}, to_real(child)).owned();
    std::optional<state::LaunchHold> hold(std::in_place, to_real(child), of_child);
    const CUresult result =
        target.raw(known->real(), known->real_node({node}), Argument<Args>(args, target.site).real...);
    hold.reset();  // Before the child is cloned.
    if (result != CUDA_SUCCESS) return result;
    if (child != nullptr) {
      known->note_child({node}, to_real(child), of_child);
    } else if constexpr (!OneOf<CUgraph, Args...>) {
      note(*known, {node}, args...);
    }
    return result;
  }

 private:
  using Node = Held<CUgraphNode>;

  /// Null if the call gives the node no child graph.
  template <class... Args>
  static CUgraph child_in(Args... args) {
    const auto* any = first_of<CUgraphNodeParams*>(args...);
    return any != nullptr && any->type == CU_GRAPH_NODE_TYPE_GRAPH ? any->graph.graph
                                                                   : first_of<CUgraph>(args...);
  }

  static void note(state::Executable& executable, Node node, unsigned is_enabled) {
    executable.note_enabled(node, is_enabled);
  }
  static void note(state::Executable&, Node, unsigned*) {}

  static void note(state::Executable& executable, Node node, CUevent event) {
    CUgraphNodeParams parameters = state::blank_node(type);
    parameters.eventWait.event = event;
    executable.note_parameters(node, parameters);
  }

  template <class Typed, class... Context>
  static void note(state::Executable& executable, Node node, const Typed* typed, Context... context) {
    executable.note_parameters(node, state::general(*typed, context...));
  }
};

}  // namespace unstick::shim
