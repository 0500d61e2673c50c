#include "shim/graphs.hpp"

#include "recovery/keeper.hpp"

namespace unstick::shim {
namespace {

using state::Executable;
using state::Graph;
using state::GraphPart;

/// Stands between the driver and the program's destructor, to see when the object has ended.
struct UserObject {
  void* data;
  CUhostFn destructor;

  static void end(void* self) {
    const std::unique_ptr<UserObject> object(static_cast<UserObject*>(self));
    state::uncarried::release(Kind::user_object, address_of(self));
    object->destructor(object->data);
  }
};

}  // namespace

void note_graph(CUgraph& graph, CUgraph source) {
  graph = registry<Graph>().add(std::make_shared<Graph>(graph, true, Held{source})).held().value;
}

CUresult destroy_graph(Target<CUgraph> target, CUgraph graph) {
  if (registry<Graph>().find({graph}) == nullptr) return target(graph);
  return registry<Graph>().destroy(
      {graph}, [&](CUgraph real) { return target.raw(real); }, [](Graph&) {});
}

CUresult destroy_node(Target<CUgraphNode> target, CUgraphNode node) {
  const CUresult result = target(node);
  const std::shared_ptr<GraphPart> known = registry<GraphPart>().share({node});
  if (result == CUDA_SUCCESS && known) known->forget();
  return result;
}

CUresult find_in_clone(Target<CUgraphNode*, CUgraphNode, CUgraph> target, CUgraphNode* twin, CUgraphNode node,
                       CUgraph clone) {
  Graph* known = registry<Graph>().find({clone});
  if (known == nullptr || known->is_original() || twin == nullptr) return target(twin, node, clone);
  const std::shared_ptr<GraphPart> found = known->twin_of({node});
  if (!found) return CUDA_ERROR_INVALID_VALUE;
  *twin = static_cast<CUgraphNode>(found->held().value);
  return CUDA_SUCCESS;
}

CUresult get_child_graph(Target<CUgraphNode, CUgraph*> target, CUgraphNode node, CUgraph* child) {
  const CUresult result = target(node, child);
  if (result == CUDA_SUCCESS) *child = static_cast<CUgraph>(GraphPart::held_for(*child));
  return result;
}

void note_instantiated(CUgraphExec& executable, CUgraph graph) {
  auto made = std::make_shared<Executable>(executable, Held{graph}, to_real(graph),
                                           state::Thread::self().active_context());
  executable = registry<Executable>().add(std::move(made)).held().value;
  recovery::keeper::note_change();
}

CUresult destroy_executable(Target<CUgraphExec> target, CUgraphExec executable) {
  return registry<Executable>().destroy(
      {executable}, [&](CUgraphExec real) { return target.raw(real); }, [](Executable&) {});
}

CUresult create_user_object(Target<CUuserObject*, void*, CUhostFn, unsigned, unsigned> target,
                            CUuserObject* object, void* data, CUhostFn destructor, unsigned references,
                            unsigned flags) {
  if (destructor == nullptr) return target.raw(object, data, destructor, references, flags);
  auto own = std::make_unique<UserObject>(UserObject{data, destructor});
  const CUresult result = target.raw(object, own.get(), UserObject::end, references, flags);
  if (result == CUDA_SUCCESS)
    state::uncarried::hold(Kind::user_object, address_of(own.release()), target.site.symbol.name());
  return result;
}

}  // namespace unstick::shim
