#include "shim/graphs.hpp"

#include "launch/custody.hpp"
#include "launch/progress.hpp"
#include "recovery/keeper.hpp"
#include "shim/events.hpp"
#include "shim/paced.hpp"

namespace unstick::shim {
namespace {

namespace ledger = recovery::ledger;
using state::Executable;
using state::Graph;
using state::GraphPart;
using Use = state::GraphEvents::Use;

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

void put_behind(state::Timeline& stream, state::Milestone& earlier) {
  launch::note_order(stream, earlier);
  ledger::note_dependency(stream, ledger::cover_of(earlier));
}

void note_waits(Executable& executable, state::Timeline& stream) {
  put_behind(stream, executable.last_launch);
  executable.events().for_each(Use::waits, [&](state::Event& event) { put_behind(stream, event.milestone); });
}

void note_launched(Executable& executable, state::Stream* stream, bool was_queued) {
  executable.events().for_each(Use::records,
                               [&](state::Event& event) { note_recorded_by_work(event, stream); });
  // A custody answers for its own launch, and may make it again.
  if (stream == nullptr || launch::Custody::current() != nullptr) return;
  if (was_queued) launch::note_latest_work(executable.last_launch, stream->timeline());
  // If each dropped launch held back the next, waits that lag behind the launches would never end that.
  if (was_queued || executable.is_first_drop(ledger::mishaps()))
    ledger::note_launch(executable.last_launch, ledger::cover_of(*stream->timeline()));
}

}  // namespace

void note_graph(CUgraph& graph, CUgraph source) {
  graph = registry<Graph>().add(std::make_shared<Graph>(graph, true, Held{source})).held().value;
}

CUresult destroy_graph(Target<CUgraph> target, CUgraph graph) {
  const Graph* known = registry<Graph>().find({graph});
  if (known == nullptr) return target(graph);
  const auto in_driver = [&](CUgraph real) {
    return GraphPart::while_freeing(known->parts(), [&] { return target.raw(real); });
  };
  return registry<Graph>().destroy({graph}, in_driver, [](Graph&) {});
}

CUresult destroy_node(Target<CUgraphNode> target, CUgraphNode node) {
  const std::shared_ptr<GraphPart> known = registry<GraphPart>().share({node});
  if (!known) return target(node);
  auto* const real = static_cast<CUgraphNode>(known->real());
  GraphPart::Set doomed = known->within;
  doomed.insert(known);
  const CUresult result = GraphPart::while_freeing(doomed, [&] { return target.raw(real); });
  if (result != CUDA_SUCCESS) return result;
  for (const auto& each : doomed) each->forget();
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

void note_instantiated(CUgraphExec& executable, CUgraph graph, cuuint64_t flags) {
  auto made = std::make_shared<Executable>(executable, Held{graph}, to_real(graph), flags,
                                           state::Thread::self().active_context());
  executable = registry<Executable>().add(std::move(made)).held().value;
  recovery::keeper::note_change();
}

CUresult destroy_executable(Target<CUgraphExec> target, CUgraphExec executable) {
  return registry<Executable>().destroy(
      {executable}, [&](CUgraphExec real) { return target.raw(real); }, [](Executable&) {});
}

CUresult launch_graph(Target<CUgraphExec, CUstream> target, CUgraphExec graph, CUstream stream) {
  state::Stream* known = state::Stream::find({stream}, target.site.per_thread);
  Executable* executable = registry<Executable>().find({graph});
  const bool runs = executable != nullptr && (known == nullptr || !is_capturing(*known));
  if (runs && known != nullptr) note_waits(*executable, *known->timeline());
  target.site.is_graph_launch = true;
  state::Footprint footprint;
  footprint.launch.graph = executable != nullptr ? executable->revision() : 0;
  footprint.may_wait = executable != nullptr && executable->traits.may_wait;
  const auto in_driver = [&] { return target(graph, stream); };
  launch::Pacer* pacer = executable != nullptr ? pacer_for(target.site, known) : nullptr;
  const CUresult result =
      pacer != nullptr
          ? launch_graph_paced(target.site, *known, *executable, footprint, *pacer, in_driver)
          : queue_launch(target.site, known, footprint, [&] { return traced(known, footprint, in_driver); });
  if (result == CUDA_SUCCESS && runs) note_launched(*executable, known, target.site.has_queued);
  return result;
}

CUresult upload_graph(Target<CUgraphExec, CUstream> target, CUgraphExec graph, CUstream stream) {
  state::Stream* known = state::Stream::find({stream}, target.site.per_thread);
  Executable* executable = registry<Executable>().find({graph});
  if (executable != nullptr && known != nullptr && !is_capturing(*known))
    put_behind(*known->timeline(), executable->last_launch);
  return Queues::run(target, graph, stream);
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
