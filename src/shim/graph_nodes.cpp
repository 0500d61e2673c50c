#include "shim/graph_nodes.hpp"

#include "state/shown_arrays.hpp"
#include "support/bytes.hpp"

namespace unstick::shim {
namespace {

using state::Graph;
using state::GraphPart;

std::atomic<uint64_t> conditions_made = 0;

/// Null for a context that unstick doesn't follow, which keeps recovery from happening at all.
state::Context* context_of_condition(CUcontext given) {
  return given != nullptr ? registry<state::Context>().find({given}) : state::Thread::self().active_context();
}

/// The field follows the graph's handle. Headers before CUDA 12.9 lack it, and programs leave it 0 there.
bool moves_child(const CUgraphNodeParams& parameters) {
  return load_unaligned<unsigned>(&parameters.reserved1[1]) == 1;
}

/// The driver clones a child graph, and the clone owns all that the original does.
void note_cloned_child(CUgraph parent, CUgraphNode node, CUgraph child) {
  state::GraphContents contents({child}, to_real(child));
  CUgraph clone = state::graph_shape::child_of(to_real(node));
  if (contents.references.empty() && contents.obstacles.empty() && !GraphPart::find(clone)) return;
  state::GraphNotes& notes = Graph::part_in({parent}, clone)->notes;
  notes.references = std::move(contents.references);
  notes.obstacles = std::move(contents.obstacles);
}

CUresult add_child_at(const NodePlace& place, CUgraph child, bool is_moved,
                      FunctionRef<CUresult()> in_driver) {
  if (!is_moved && has_memory_nodes(child)) return CUDA_ERROR_NOT_SUPPORTED;
  const CUresult result = in_driver();
  if (result != CUDA_SUCCESS) return result;
  if (is_moved) {
    Graph::note_moved({child}, state::graph_shape::child_of(to_real(*place.node)), {place.graph});
  } else {
    note_cloned_child(place.graph, *place.node, child);
  }
  return result;
}

void note_conditional(const NodePlace& place, CUDA_CONDITIONAL_NODE_PARAMS& parameters) {
  state::GraphNotes::Conditional& noted =
      Graph::part_in({place.graph}, to_real(*place.node))
          ->notes.conditional.emplace(state::GraphNotes::Conditional{parameters.handle, parameters.type,
                                                                     context_of_condition(parameters.ctx)});
  for (CUgraph each : std::span(parameters.phGraph_out, parameters.size)) {
    noted.bodies.push_back(Graph::part_in({place.graph}, each));
    noted.held_bodies.push_back(static_cast<CUgraph>(noted.bodies.back()->held().value));
  }
  parameters.phGraph_out = noted.held_bodies.data();
}

std::vector<const void*> arrays_of_kernel(const CUDA_KERNEL_NODE_PARAMS_v3& kernel) {
  std::vector<const void*> arrays{kernel.kernelParams, kernel.extra};
  for (void** each = kernel.extra; each != nullptr && each[0] != nullptr; each += 2)
    arrays.push_back(each[1]);
  state::Function* function = registry<state::Function>().find({kernel.func});
  if (function == nullptr) function = registry<state::Function>().find({state::as_function(kernel.kern)});
  const auto* layout = function != nullptr ? function->kernel().known_parameters() : nullptr;
  if (layout != nullptr && kernel.kernelParams != nullptr)
    arrays.insert(arrays.end(), kernel.kernelParams, kernel.kernelParams + layout->size());
  return arrays;
}

}  // namespace

CUresult add_node(const Site& site, const NodePlace& place, CUgraphNodeParams* parameters,
                  FunctionRef<CUresult()> in_driver) {
  if (parameters == nullptr) return in_driver();
  const CUgraphNodeType type = parameters->type;
  if (type == CU_GRAPH_NODE_TYPE_MEM_ALLOC) {
    CUDA_MEM_ALLOC_NODE_PARAMS_v2& given = parameters->alloc;
    return add_allocation_at(site, place,
                             {given.poolProps, given.accessDescs, given.accessDescCount, given.bytesize, 0},
                             given.dptr, in_driver);
  }
  if (type == CU_GRAPH_NODE_TYPE_MEM_FREE) return add_free_at(place, parameters->free.dptr, in_driver);
  if (type == CU_GRAPH_NODE_TYPE_GRAPH)
    return add_child_at(place, parameters->graph.graph, moves_child(*parameters), in_driver);

  const CUresult result = in_driver();
  if (result != CUDA_SUCCESS) return result;
  if (type == CU_GRAPH_NODE_TYPE_CONDITIONAL) note_conditional(place, parameters->conditional);
  if (state::graph_shape::is_semaphore(type))
    Graph::part_in({place.graph}, to_real(*place.node))
        ->notes.obstacles.add(state::GraphObstacles::semaphore);
  return result;
}

CUresult add_child_node(Target<CUgraphNode*, CUgraph, const CUgraphNode*, size_t, CUgraph> target,
                        CUgraphNode* node, CUgraph graph, const CUgraphNode* after, size_t count,
                        CUgraph child) {
  return add_child_at({node, graph, after, nullptr, count}, child, false,
                      [&] { return target(node, graph, after, count, child); });
}

CUresult create_condition(Target<CUgraphConditionalHandle*, CUgraph, CUcontext, unsigned, unsigned> target,
                          CUgraphConditionalHandle* handle, CUgraph graph, CUcontext context,
                          unsigned initial, unsigned flags) {
  const CUresult result = target(handle, graph, context, initial, flags);
  if (result != CUDA_SUCCESS) return result;
  Graph::notes_of({graph}).conditions.push_back(
      {*handle, context_of_condition(context), initial, flags, ++conditions_made});
  if (Graph* owner = Graph::around({graph})) owner->note_context(context_of_condition(context));
  return result;
}

CUresult set_node(Target<CUgraphNode, CUgraphNodeParams*> target, CUgraphNode node,
                  CUgraphNodeParams* parameters) {
  const bool sets_child = parameters != nullptr && parameters->type == CU_GRAPH_NODE_TYPE_GRAPH;
  if (sets_child && has_memory_nodes(parameters->graph.graph)) return CUDA_ERROR_NOT_SUPPORTED;
  const std::shared_ptr<GraphPart> old_child =
      sets_child ? GraphPart::find(state::graph_shape::child_of(to_real(node))) : nullptr;
  const CUresult result = target(node, parameters);
  if (result != CUDA_SUCCESS) return result;
  // The driver is not documented to allow this, so what it means for the bodies is not known.
  if (parameters->type == CU_GRAPH_NODE_TYPE_CONDITIONAL)
    GraphPart::for_notes(to_real(node), nullptr)->notes.conditional.reset();
  if (!sets_child) return result;
  if (old_child && !old_child->is_built_as(state::graph_shape::child_of(to_real(node)))) old_child->forget();
  note_cloned_child(nullptr, node, parameters->graph.graph);
  return result;
}

CUresult set_node_attribute(Target<CUgraphNode, CUkernelNodeAttrID, const CUkernelNodeAttrValue*> target,
                            CUgraphNode node, CUkernelNodeAttrID id, const CUkernelNodeAttrValue* value) {
  const CUresult result = target(node, id, value);
  if (result == CUDA_SUCCESS && makes_device_updatable(id, *value))
    GraphPart::for_notes(to_real(node), nullptr)
        ->notes.obstacles.add(state::GraphObstacles::device_updatable);
  return result;
}

CUresult destroy_node(Target<CUgraphNode> target, CUgraphNode node) {
  const std::shared_ptr<GraphPart> known = registry<GraphPart>().share({node});
  const bool may_have_notes = node != nullptr && GraphPart::any_have_notes();
  if (!known && !may_have_notes) return target(node);
  CUgraphNode real = to_real(node);
  if (may_have_notes && state::graph_shape::follows_memory_node(real)) return CUDA_ERROR_NOT_SUPPORTED;
  GraphPart::Set doomed = may_have_notes ? state::graph_shape::parts_in(real) : GraphPart::Set{known};
  if (known) doomed.insert(known->within.begin(), known->within.end());
  const CUresult result = GraphPart::while_freeing(doomed, [&] { return target.raw(real); });
  if (result != CUDA_SUCCESS) return result;
  for (const auto& each : doomed) each->forget();
  return result;
}

void note_shown(CUgraphNode node, const CUgraphNodeParams& parameters) {
  state::shown_arrays::note(node, parameters.type == CU_GRAPH_NODE_TYPE_KERNEL
                                      ? arrays_of_kernel(parameters.kernel)
                                      : std::vector<const void*>{parameters.memOp.paramArray});
}

}  // namespace unstick::shim
