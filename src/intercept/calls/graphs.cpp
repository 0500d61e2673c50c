#include "intercept/calls/graphs.hpp"

#include "intercept/calls/collectives.hpp"
#include "intercept/calls/events.hpp"
#include "intercept/calls/paced.hpp"
#include "intercept/calls/shared_events.hpp"
#include "lost_work/attempt_scope.hpp"
#include "lost_work/progress.hpp"
#include "objects/memory/allocations.hpp"
#include "recovery/runtime.hpp"

namespace unstick::intercept {
namespace {

using objects::Executable;
using objects::Graph;
using objects::GraphPart;
using Use = objects::GraphEvents::Use;

/// Two executables would run at once in the same addresses.
bool is_memory_in_use(CUgraph graph, const Executable* unless_by) {
  const Graph* known = registry<Graph>().find({graph});
  return known != nullptr && known->layout && !known->layout->user.expired() &&
         (unless_by == nullptr || !unless_by->uses(*known->layout));
}

/// The hold must be off the graph again before unstick clones it.
CUresult holding(CUgraph graph, const objects::GraphContents& contents, FunctionRef<CUresult()> in_driver) {
  const objects::LaunchHold hold(to_driver(graph), contents.owned());
  return in_driver();
}

void follow_last_launch(objects::Timeline& stream, Executable& executable) {
  lost_work::record_order(stream, executable.last_launch);
  put_behind(stream, executable.last_launch.marks, true);
}

void record_waits(Executable& executable, objects::Timeline& stream) {
  follow_last_launch(stream, executable);
  executable.events().for_each(Use::waits, [&](objects::Event& event) {
    lost_work::record_order(stream, event.progress);
    put_behind(stream, event.progress.marks);
  });
}

void mark_launched(Executable& executable, objects::Stream* stream, const Site& site, bool met_fault) {
  executable.mark_launched(stream,
                           !site.has_queued || met_fault || lost_work::AttemptScope::current() != nullptr);
  executable.events().for_each(Use::records, [&](objects::Event& event) {
    mark_recorded_by_work(site, event, stream, executable.events().is_guessed());
  });
  // An attempt scope answers for its own launch, and may make it again.
  if (stream == nullptr || lost_work::AttemptScope::current() != nullptr) return;
  if (site.has_queued) lost_work::record_latest_work(executable.last_launch, stream->timeline());
  // Later launches are not behind one that was refused.
  if (site.was_blocked()) return;
  lost_work::tracker().record(executable.last_launch.marks, stream->timeline()->marks,
                              lost_work::Queuer::self().marks);
}

}  // namespace

void record_graph(CUgraph& graph, CUgraph source) {
  graph = registry<Graph>().add(std::make_shared<Graph>(graph, true, AppHandle{source})).app_handle().value;
}

CUresult create_graph(Target<CUgraph*, unsigned> target, CUgraph* graph, unsigned flags) {
  const CUresult result = target.raw(graph, flags);
  if (result == CUDA_SUCCESS) record_graph(*graph);
  return result;
}

CUresult clone_graph(Target<CUgraph*, CUgraph> target, CUgraph* clone, CUgraph original) {
  if (has_memory_nodes(original)) return CUDA_ERROR_NOT_SUPPORTED;
  const CUresult result = target(clone, original);
  if (result != CUDA_SUCCESS) return result;
  record_graph(*clone, original);
  objects::GraphContents contents({original}, to_driver(original));
  objects::GraphNotes& notes = Graph::notes_of({*clone});
  notes.references = std::move(contents.references);
  notes.blockers = std::move(contents.blockers);
  return result;
}

CUresult destroy_graph(Target<CUgraph> target, CUgraph graph) {
  const Graph* known = registry<Graph>().find({graph});
  GraphPart::Set doomed = known != nullptr ? known->parts() : GraphPart::Set();
  if (GraphPart::any_strays() && (known != nullptr ? known->can_be_asked() : graph != nullptr))
    doomed.merge(objects::graph_shape::parts_in(to_driver(graph)));
  const auto in_driver = [&](CUgraph driver_side) {
    return GraphPart::while_freeing(doomed, [&] { return target.raw(driver_side); });
  };
  const CUresult result = known != nullptr ? registry<Graph>().destroy({graph}, in_driver, [](Graph&) {})
                                           : in_driver(to_driver(graph));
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
  *twin = static_cast<CUgraphNode>(found->app_handle().value);
  return CUDA_SUCCESS;
}

CUresult get_child_graph(Target<CUgraphNode, CUgraph*> target, CUgraphNode node, CUgraph* child) {
  const CUresult result = target(node, child);
  if (result == CUDA_SUCCESS) *child = static_cast<CUgraph>(GraphPart::app_handle_for(*child));
  return result;
}

CUresult instantiate(CUgraphExec* executable, CUgraph graph, cuuint64_t flags,
                     CUDA_GRAPH_INSTANTIATE_PARAMS* parameters, FunctionRef<CUresult()> in_driver) {
  if (is_memory_in_use(graph, nullptr)) {
    if (parameters != nullptr) parameters->result_out = CUDA_GRAPH_INSTANTIATE_ERROR;
    return CUDA_ERROR_NOT_SUPPORTED;
  }
  objects::GraphContents contents({graph}, to_driver(graph));
  if (parameters != nullptr) flags = parameters->flags;
  objects::Context* context = objects::Thread::self().active_context();
  Executable::Marked marked;
  if (executable != nullptr && contents.blockers.empty())
    marked = Executable::instantiate_marked(to_driver(graph), contents.owned(), flags, context);
  if (marked.driver_side == nullptr) {
    if (const CUresult result = holding(graph, contents, in_driver); result != CUDA_SUCCESS) return result;
    marked.driver_side = *executable;
  } else if (parameters != nullptr) {
    parameters->result_out = CUDA_GRAPH_INSTANTIATE_SUCCESS;
    parameters->hErrNode_out = nullptr;
  }
  auto made = std::make_shared<Executable>(std::move(marked), AppHandle{graph}, to_driver(graph),
                                           std::move(contents), flags, context);
  *executable = registry<Executable>().add(std::move(made)).app_handle().value;
  recovery::runtime().worker.refresh_spare();
  return CUDA_SUCCESS;
}

CUresult update_executable(CUgraphExec executable, CUgraph graph, UpdateOutcome outcome,
                           FunctionRef<CUresult()> in_driver) {
  Executable* known = registry<Executable>().find({executable});
  if (known == nullptr) return in_driver();
  if (is_memory_in_use(graph, known)) {
    if (outcome.result != nullptr) *outcome.result = CU_GRAPH_EXEC_UPDATE_ERROR_NOT_SUPPORTED;
    return CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE;
  }
  objects::GraphContents contents({graph}, to_driver(graph));
  CUgraphExecUpdateResultInfo info{};
  const std::optional<CUresult> marked = outcome.result != nullptr
                                             ? known->update_marked(to_driver(graph), contents.owned(), info)
                                             : std::nullopt;
  if (marked) {
    to_app(info.errorNode);
    to_app(info.errorFromNode);
    *outcome.result = info.result;
    if (outcome.node != nullptr) *outcome.node = info.errorNode;
    if (outcome.from_node != nullptr) *outcome.from_node = info.errorFromNode;
  }
  const CUresult result = marked ? *marked : holding(graph, contents, in_driver);
  if (result == CUDA_SUCCESS) known->mark_updated({graph}, to_driver(graph), std::move(contents));
  return result;
}

CUresult destroy_executable(Target<CUgraphExec> target, CUgraphExec executable) {
  return registry<Executable>().destroy(
      {executable}, [&](CUgraphExec driver_side) { return target.raw(driver_side); }, [](Executable&) {});
}

CUresult launch_graph(Target<CUgraphExec, CUstream> target, CUgraphExec graph, CUstream stream) {
  objects::Stream* known = objects::find_stream({stream}, target.site.per_thread);
  Executable* executable = registry<Executable>().find({graph});
  const bool runs = executable != nullptr && (known == nullptr || !is_capturing(*known));
  if (runs && !executable->may_launch()) return CUDA_ERROR_INVALID_VALUE;
  // A launch that is refused waits for nothing, so its error must not stand for the work that it names.
  const bool may_be_refused = lost_work::Queuer::self().marks.has_news;
  if (runs && known != nullptr) {
    executable->follow_earlier_user(*known);
    executable->events().for_each(Use::waits,
                                  [&](objects::Event& each) { await_other_process(*known, each); });
    if (!may_be_refused) record_waits(*executable, *known->timeline());
  }
  target.site.is_graph_launch = true;
  const bool met_fault = target.site.has_queued;  // Then this call is being made again.
  objects::LaunchRecord entry;
  entry.launch.graph = executable != nullptr ? executable->revision() : 0;
  entry.pointers.frees = objects::allocations::frees();
  entry.stands_out = executable != nullptr && known != nullptr &&
                     !diagnose::is_last_launch(*known->timeline(), entry.launch);
  entry.may_wait = executable != nullptr && executable->traits.may_wait;
  const auto in_driver = [&] { return target(graph, stream); };
  slicing::Pacer* pacer = executable != nullptr ? pacer_for(target.site, known) : nullptr;
  const bool calls_back = runs && known != nullptr && executable->traits.has_host_nodes && !met_fault;
  const auto launch = [&] {
    const std::optional<CUresult> rejected =
        calls_back ? admit_host_work(target.site, *known->timeline(), nullptr, nullptr) : std::nullopt;
    return rejected ? *rejected
           : pacer != nullptr
               ? launch_graph_paced(target.site, *known, *executable, entry, *pacer, in_driver)
               : queue_launch(target.site, known, entry, [&] { return traced(known, entry, in_driver); });
  };
  const bool may_be_collective = runs && known != nullptr && lost_work::collectives::is_any_in_graphs();
  const CUresult result = may_be_collective ? launch_collective(target.site, *known,
                                                                lost_work::collectives::all_in_graphs, launch)
                                            : launch();
  if (runs && known != nullptr && may_be_refused && !target.site.was_blocked())
    record_waits(*executable, *known->timeline());
  if ((result == CUDA_SUCCESS || target.site.is_lost_work_error) && runs)
    mark_launched(*executable, known, target.site, met_fault);
  return result;
}

CUresult upload_graph(Target<CUgraphExec, CUstream> target, CUgraphExec graph, CUstream stream) {
  objects::Stream* known = objects::find_stream({stream}, target.site.per_thread);
  Executable* executable = registry<Executable>().find({graph});
  if (executable != nullptr && known != nullptr && !is_capturing(*known))
    follow_last_launch(*known->timeline(), *executable);
  return Queues::run(target, graph, stream);
}

}  // namespace unstick::intercept
