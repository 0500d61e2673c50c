#pragma once

#include "shim/policy.hpp"

namespace unstick::shim {

/// Lists a graph that the driver has just made, and puts the program's handle in its place.
void note_graph(CUgraph& graph, CUgraph source = nullptr);

struct MakesGraph : Policy {
  template <class... Args>
  static CUresult run(Target<CUgraph*, Args...> target, CUgraph* graph, Args... args) {
    const CUresult result = target(graph, args...);
    if (result == CUDA_SUCCESS) note_graph(*graph, first_of<CUgraph>(args...));
    return result;
  }
};

CUresult destroy_graph(Target<CUgraph> target, CUgraph graph);
CUresult destroy_node(Target<CUgraphNode> target, CUgraphNode node);
CUresult find_in_clone(Target<CUgraphNode*, CUgraphNode, CUgraph> target, CUgraphNode* twin, CUgraphNode node,
                       CUgraph clone);
CUresult get_child_graph(Target<CUgraphNode, CUgraph*> target, CUgraphNode node, CUgraph* child);

void note_instantiated(CUgraphExec& executable, CUgraph graph, cuuint64_t flags);

struct Instantiates : Policy {
  template <class Driver, class... Args>
  static CUresult run(Driver target, CUgraphExec* executable, CUgraph graph, Args... args) {
    const CUresult result = target(executable, graph, args...);
    if (result != CUDA_SUCCESS) return result;
    const auto* parameters = first_of<CUDA_GRAPH_INSTANTIATE_PARAMS*>(args...);
    note_instantiated(*executable, graph,
                      parameters != nullptr ? parameters->flags : first_of<unsigned long long>(args...));
    return result;
  }
};

CUresult destroy_executable(Target<CUgraphExec> target, CUgraphExec executable);

CUresult launch_graph(Target<CUgraphExec, CUstream> target, CUgraphExec graph, CUstream stream);
CUresult upload_graph(Target<CUgraphExec, CUstream> target, CUgraphExec graph, CUstream stream);

struct UpdatesExecutable : Policy {
  template <class Driver, class... Results>
  static CUresult run(Driver target, CUgraphExec executable, CUgraph graph, Results... results) {
    const CUresult result = target(executable, graph, results...);
    state::Executable* known = registry<state::Executable>().find({executable});
    if (result == CUDA_SUCCESS && known != nullptr) known->note_updated({graph}, to_real(graph));
    return result;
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
    const CUresult result =
        target.raw(known->real(), known->real_node({node}), Argument<Args>(args, target.site).real...);
    if (result == CUDA_SUCCESS) note(*known, {node}, args...);
    return result;
  }

 private:
  using Node = Held<CUgraphNode>;

  static void note(state::Executable& executable, Node node, unsigned is_enabled) {
    executable.note_enabled(node, is_enabled);
  }
  static void note(state::Executable&, Node, unsigned*) {}

  static void note(state::Executable& executable, Node node, CUgraph child) {
    executable.note_parameters(node, state::blank_node(CU_GRAPH_NODE_TYPE_GRAPH), to_real(child));
  }

  static void note(state::Executable& executable, Node node, CUevent event) {
    CUgraphNodeParams parameters = state::blank_node(type);
    parameters.eventWait.event = event;
    executable.note_parameters(node, parameters, nullptr);
  }

  template <class Typed, class... Context>
  static void note(state::Executable& executable, Node node, const Typed* typed, Context... context) {
    const CUgraphNodeParams parameters = state::general(*typed, context...);
    executable.note_parameters(
        node, parameters,
        parameters.type == CU_GRAPH_NODE_TYPE_GRAPH ? to_real(parameters.graph.graph) : nullptr);
  }
};

CUresult create_user_object(Target<CUuserObject*, void*, CUhostFn, unsigned, unsigned> target,
                            CUuserObject* object, void* data, CUhostFn destructor, unsigned references,
                            unsigned flags);

}  // namespace unstick::shim
