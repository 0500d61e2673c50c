#include "intercept/calls/graph_nodes.hpp"

#include "objects/memory/shown_arrays.hpp"
#include "support/bytes.hpp"

namespace unstick::intercept {
namespace {

using objects::Graph;
using objects::GraphPart;

std::atomic<uint64_t> conditions_made = 0;

/// Null for a context that unstick doesn't follow, which keeps recovery from happening at all.
objects::Context* context_of_condition(CUcontext given) {
  return given != nullptr ? registry<objects::Context>().find({given})
                          : objects::Thread::self().active_context();
}

/// The field follows the graph's handle. Headers before CUDA 12.9 lack it, and programs leave it 0 there.
bool moves_child(const CUgraphNodeParams& parameters) {
  return load_unaligned<unsigned>(&parameters.reserved1[1]) == 1;
}

/// The driver clones a child graph, and the clone owns all that the original does.
void record_cloned_child(CUgraph parent, CUgraphNode node, CUgraph child) {
  objects::GraphContents contents({child}, to_driver(child));
  CUgraph clone = objects::graph_shape::child_of(to_driver(node));
  if (contents.references.empty() && contents.blockers.empty() && !GraphPart::find(clone)) return;
  objects::GraphNotes& notes = Graph::part_in({parent}, clone)->notes;
  notes.references = std::move(contents.references);
  notes.blockers = std::move(contents.blockers);
}

CUresult add_child_at(const NodePlace& place, CUgraph child, bool is_moved,
                      FunctionRef<CUresult()> in_driver) {
  if (!is_moved && has_memory_nodes(child)) return CUDA_ERROR_NOT_SUPPORTED;
  const CUresult result = in_driver();
  if (result != CUDA_SUCCESS) return result;
  if (is_moved) {
    Graph::mark_moved({child}, objects::graph_shape::child_of(to_driver(*place.node)), {place.graph});
  } else {
    record_cloned_child(place.graph, *place.node, child);
  }
  return result;
}

void record_conditional(const NodePlace& place, CUDA_CONDITIONAL_NODE_PARAMS& parameters) {
  objects::GraphNotes::Conditional& noted =
      Graph::part_in({place.graph}, to_driver(*place.node))
          ->notes.conditional.emplace(objects::GraphNotes::Conditional{parameters.handle, parameters.type,
                                                                       context_of_condition(parameters.ctx)});
  for (CUgraph each : std::span(parameters.phGraph_out, parameters.size)) {
    noted.bodies.push_back(Graph::part_in({place.graph}, each));
    noted.app_bodies.push_back(static_cast<CUgraph>(noted.bodies.back()->app_handle().value));
  }
  parameters.phGraph_out = noted.app_bodies.data();
}

std::vector<const void*> arrays_of_kernel(const CUDA_KERNEL_NODE_PARAMS_v3& kernel) {
  std::vector<const void*> arrays{kernel.kernelParams, kernel.extra};
  for (void** each = kernel.extra; each != nullptr && each[0] != nullptr; each += 2)
    arrays.push_back(each[1]);
  objects::Function* function = registry<objects::Function>().find({kernel.func});
  if (function == nullptr) function = registry<objects::Function>().find({objects::as_function(kernel.kern)});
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
  if (type == CU_GRAPH_NODE_TYPE_CONDITIONAL) record_conditional(place, parameters->conditional);
  if (objects::graph_shape::is_semaphore(type))
    Graph::part_in({place.graph}, to_driver(*place.node))
        ->notes.blockers.add(objects::GraphBlockers::semaphore);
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
  if (Graph* owner = Graph::around({graph})) owner->record_context(context_of_condition(context));
  return result;
}

CUresult set_node(Target<CUgraphNode, CUgraphNodeParams*> target, CUgraphNode node,
                  CUgraphNodeParams* parameters) {
  const bool sets_child = parameters != nullptr && parameters->type == CU_GRAPH_NODE_TYPE_GRAPH;
  if (sets_child && has_memory_nodes(parameters->graph.graph)) return CUDA_ERROR_NOT_SUPPORTED;
  const std::shared_ptr<GraphPart> old_child =
      sets_child ? GraphPart::find(objects::graph_shape::child_of(to_driver(node))) : nullptr;
  const CUresult result = target(node, parameters);
  if (result != CUDA_SUCCESS) return result;
  // The driver is not documented to allow this, so what it means for the bodies is not known.
  if (parameters->type == CU_GRAPH_NODE_TYPE_CONDITIONAL)
    GraphPart::for_notes(to_driver(node), nullptr)->notes.conditional.reset();
  if (!sets_child) return result;
  if (old_child && !old_child->is_built_as(objects::graph_shape::child_of(to_driver(node))))
    old_child->forget();
  record_cloned_child(nullptr, node, parameters->graph.graph);
  return result;
}

CUresult set_node_attribute(Target<CUgraphNode, CUkernelNodeAttrID, const CUkernelNodeAttrValue*> target,
                            CUgraphNode node, CUkernelNodeAttrID id, const CUkernelNodeAttrValue* value) {
  const CUresult result = target(node, id, value);
  if (result == CUDA_SUCCESS && makes_device_updatable(id, *value))
    GraphPart::for_notes(to_driver(node), nullptr)
        ->notes.blockers.add(objects::GraphBlockers::device_updatable);
  return result;
}

CUresult destroy_node(Target<CUgraphNode> target, CUgraphNode node) {
  const std::shared_ptr<GraphPart> known = registry<GraphPart>().share({node});
  const bool may_have_notes = node != nullptr && GraphPart::any_have_notes();
  if (!known && !may_have_notes) return target(node);
  CUgraphNode driver_side = to_driver(node);
  if (may_have_notes && objects::graph_shape::follows_memory_node(driver_side))
    return CUDA_ERROR_NOT_SUPPORTED;
  GraphPart::Set doomed =
      may_have_notes ? objects::graph_shape::parts_in(driver_side) : GraphPart::Set{known};
  if (known) doomed.insert(known->within.begin(), known->within.end());
  const CUresult result = GraphPart::while_freeing(doomed, [&] { return target.raw(driver_side); });
  if (result != CUDA_SUCCESS) return result;
  for (const auto& each : doomed) each->forget();
  return result;
}

void mark_shown(CUgraphNode node, const CUgraphNodeParams& parameters) {
  objects::shown_arrays::note(node, parameters.type == CU_GRAPH_NODE_TYPE_KERNEL
                                        ? arrays_of_kernel(parameters.kernel)
                                        : std::vector<const void*>{parameters.memOp.paramArray});
}

}  // namespace unstick::intercept
