#include "objects/graphs/executable.hpp"

#include "options/settings.hpp"

namespace unstick::objects {
namespace {

constexpr const char* stale = "a graph that copies or fills memory which has been freed";

/// The node of `graph` that `twin` is the clone of; null for a marker.
CUgraphNode original_of(CUgraphNode twin, CUgraph clone, CUgraph graph) {
  for (CUgraphNode each : twin != nullptr ? graph_shape::nodes_of(graph) : std::vector<CUgraphNode>()) {
    CUgraphNode found = nullptr;
    if (DRIVER(cuGraphNodeFindInClone)(&found, each, clone) == CUDA_SUCCESS && found == twin) return each;
  }
  return nullptr;
}

}  // namespace

Executable::Marked Executable::instantiate_marked(CUgraph graph, const Owned& owned, cuuint64_t flags,
                                                  Context* context) {
  constexpr cuuint64_t harmless =
      CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH | CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY;
  if (!options::settings().trace.value_or(false) || context == nullptr || (flags & ~harmless) != 0) return {};
  try {
    Marked made{.markers = NodeMarkers::for_graph(graph, *context)};
    made.clone = made.markers ? made.markers->mark(graph) : nullptr;
    if (!made.clone) return {};
    const LaunchHold hold(made.clone.get(), owned);
    DRIVER(cuGraphInstantiateWithFlags).or_throw(&made.driver_side, made.clone.get(), flags);
    return made;
  } catch (const driver::Failure&) {
    return {};
  }
}

std::optional<CUresult> Executable::update_marked(CUgraph graph, const Owned& owned,
                                                  CUgraphExecUpdateResultInfo& outcome) {
  return update_marked(driver_handle(), graph, owned, outcome);
}

std::optional<CUresult> Executable::update_marked(CUgraphExec driver_side, CUgraph graph, const Owned& owned,
                                                  CUgraphExecUpdateResultInfo& outcome) const {
  if (!markers_) return std::nullopt;
  outcome = {CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED, nullptr, nullptr};
  NodeMarkers::Clone clone;
  try {
    clone = markers_->mark(graph);
  } catch (const driver::Failure& failure) {
    // The driver can't clone a graph that has a conditional node, which this executable has not.
    if (failure.code() != CUDA_ERROR_NOT_SUPPORTED) throw;
  }
  if (!clone) return CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE;
  const LaunchHold hold(clone.get(), owned);
  const CUresult result = DRIVER(cuGraphExecUpdate_v2)(driver_side, clone.get(), &outcome);
  if (result != CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE) return result;
  for (CUgraphNode* each : {&outcome.errorNode, &outcome.errorFromNode})
    *each = original_of(*each, clone.get(), graph);
  return result;
}

CUgraphNode Executable::as_instantiated(CUgraphNode driver_side) const {
  if (marked_) DRIVER(cuGraphNodeFindInClone).or_throw(&driver_side, driver_side, marked_.get());
  return driver_side;
}

Executable::Executable(Marked made, AppHandle<CUgraph> source, CUgraph driver_source, GraphContents contents,
                       cuuint64_t flags, Context* context)
    : Object(made.driver_side),
      traits(graph_shape::traits_of(driver_source)),
      context_(context),
      flags_(flags & ~cuuint64_t{CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD}),
      named_by_origin_(contents.allocations),
      events_(traits.has_events ? GraphEvents(driver_source) : GraphEvents()),
      markers_(std::move(made.markers)),
      marked_(std::move(made.clone)) {
  origin_ = copy_of(driver_source, source);
  take_contents(source, std::move(contents));
  if (traits.has_semaphores) blockers_.add(GraphBlockers::semaphore);
  if ((flags_ & CUDA_GRAPH_INSTANTIATE_FLAG_DEVICE_LAUNCH) != 0)
    blockers_.add("a graph that the device can launch");
}

std::shared_ptr<Graph> Executable::copy_of(CUgraph driver_side, AppHandle<CUgraph> source) {
  std::shared_ptr<Graph> copy = Graph::copy_of(driver_side, source);
  for (const std::string& each : copy->uncarried()) blockers_.add(each);
  return copy;
}

void Executable::take_contents(AppHandle<CUgraph> graph, GraphContents contents) {
  contents_ = std::move(contents);
  contents_.blockers = {};
  Graph* known = registry<Graph>().find(graph);
  layout_use_ = known != nullptr && known->layout ? std::make_shared<bool>() : nullptr;
  last_use_ = layout_use_ ? known->layout->last_use : nullptr;
  if (!layout_use_) return;
  known->layout->user = layout_use_;
  earlier_use_ = *last_use_;
}

bool Executable::may_launch() const {
  const auto is_gone = [](const auto& each) { return each->block->range.size == 0; };
  if (std::any_of(contents_.allocations.begin(), contents_.allocations.end(), is_gone)) return false;
  const bool frees_first = (flags_ & CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH) != 0;
  return contents_.effects.empty() || last_launch.lost ||
         graph_memory::may_launch(contents_.effects, frees_first);
}

void Executable::follow_earlier_user(Stream& stream) {
  std::unique_lock lock(last_launch.mutex);
  const auto [earlier, begun, ended, is_within] = earlier_use_;
  lock.unlock();
  if (earlier && earlier != stream.timeline() && is_unfinished(*earlier, ended)) {
    // That launch's stream may have been destroyed, so the wait is for all of the context's work so far.
    const driver::RelaxedCapture relaxed;
    const InContext in_it(stream.context());
    CUevent end = nullptr;
    DRIVER(cuEventCreate).or_throw(&end, CU_EVENT_DISABLE_TIMING);
    const std::unique_ptr<CUevent_st, void (*)(CUevent)> owner(end, [](CUevent made) {
      DRIVER(cuEventDestroy_v2)(made);
    });
    DRIVER(cuCtxRecordEvent).or_throw(stream.context().driver_handle(), end);
    DRIVER(cuStreamWaitEvent).or_throw(stream.driver_handle(), end, 0);
  }
}

void Executable::mark_launched(Stream* stream, bool may_be_lost) {
  if (last_use_ && stream != nullptr) {
    const std::lock_guard lock(last_launch.mutex);
    earlier_use_ = {};
    *last_use_ = {stream->timeline(), 0, stream->timeline()->last_work.get()};
  }
  if (contents_.effects.empty()) return;
  last_launch.lost = may_be_lost;
  graph_memory::mark_launched(contents_.effects);
}

Owned Executable::owned() const {
  Owned all = contents_.owned();
  for (const auto& [node, change] : changes_)
    all.insert(all.end(), change.of_child.begin(), change.of_child.end());
  return all;
}

CUgraphNode Executable::driver_node(AppHandle<CUgraphNode> node) {
  if (driver::generation() == first_generation_)
    return as_instantiated(static_cast<CUgraphNode>(GraphPart::driver_handle_for(node.value)));
  driver_handle();
  const std::shared_ptr<GraphPart> twin = origin_->twin_of(node);
  if (!twin) throw driver::Failure(CUDA_ERROR_INVALID_VALUE, "the graph has no such node");
  return as_instantiated(static_cast<CUgraphNode>(twin->driver_handle()));
}

Executable::Change& Executable::change_of(AppHandle<CUgraphNode> node) {
  if (!origin_->twin_of(node)) blockers_.add("an executable graph that was changed inside a child graph");
  return changes_[node.value];
}

void Executable::mark_updated(AppHandle<CUgraph> graph, CUgraph driver_graph, GraphContents contents) {
  revision_ = ++revisions;
  events_.mark_updated(driver_graph);
  latest_ = copy_of(driver_graph, graph);
  take_contents(graph, std::move(contents));
  std::erase_if(changes_, [](const auto& each) { return !each.second.is_enabled; });
  for (auto& [node, change] : changes_) change = {std::nullopt, nullptr, change.is_enabled};
  if (named_by_origin_.empty() || !changes_.empty() || origin_->has_source()) return;
  // No call can name the origin's nodes any more, so its memory need not be kept.
  origin_ = std::move(latest_);
  named_by_origin_ = contents_.allocations;
}

void Executable::record_parameters(AppHandle<CUgraphNode> node, const CUgraphNodeParams& parameters) {
  Owners owners(Owners::Handles::app_side);
  revision_ = ++revisions;
  Change& change = change_of(node);
  change.parameters.emplace(parameters, owners);
  if (graph_shape::is_event(parameters.type)) events_.record_event(node, change.parameters->event());
  if (parameters.type == CU_GRAPH_NODE_TYPE_CONDITIONAL)
    blockers_.add("an executable graph whose conditional node was changed");
}

void Executable::record_child(AppHandle<CUgraphNode> node, CUgraph driver_child, Owned of_child) {
  record_parameters(node, blank_node(CU_GRAPH_NODE_TYPE_GRAPH));
  events_.record_child(node, driver_child);
  Change& change = change_of(node);
  change.child = copy_of(driver_child);
  change.of_child = std::move(of_child);
}

void Executable::mark_enabled(AppHandle<CUgraphNode> node, unsigned is_enabled) {
  change_of(node).is_enabled = is_enabled;
}

std::vector<std::string> Executable::read(Owners& owners) {
  if (is_forgotten_) return {};
  std::vector<std::string> uncarried = blockers_.list();
  const auto read_copy = [&](const std::shared_ptr<Graph>& copy) {
    for (std::string& each : copy ? copy->read(owners) : std::vector<std::string>())
      uncarried.push_back(std::move(each));
  };
  origin_->find_twins();
  read_copy(origin_);
  read_copy(latest_);
  for (const auto& [node, change] : changes_) read_copy(change.child);
  if (changes_.empty() && (latest_ ? latest_ : origin_)->names_freed_memory()) uncarried.emplace_back(stale);
  return uncarried;
}

std::vector<NodeLaunch> Executable::launches_of(uint64_t revision, bool only_running) {
  for (const auto& each : registry<Executable>().all()) {
    if (each->revision_ != revision || !each->blockers_.empty() || each->is_forgotten_) continue;
    std::vector<NodeLaunch> launches;
    (each->latest_ ? each->latest_ : each->origin_)
        ->list_launches(launches, only_running ? each->markers_.get() : nullptr);
    const size_t unchanged = launches.size();
    for (const auto& [node, change] : each->changes_) {
      if (change.parameters) each->origin_->list_changed({node}, *change.parameters, launches);
      if (change.child) change.child->list_launches(launches);
    }
    for (NodeLaunch& changed : std::span(launches).subspan(unchanged)) changed.is_changed = true;
    return launches;
  }
  return {NodeLaunch()};
}

RecoveryBlockers Executable::read_all() {
  Owners owners(Owners::Handles::driver_side);
  std::set<std::string> uncarried;
  for (const auto& graph : registry<Graph>().all()) {
    for (std::string& each : graph->read(owners)) uncarried.insert(std::move(each));
    if (graph->names_freed_memory()) uncarried.insert(stale);
  }
  for (const auto& graph : registry<Graph>().all()) graph->find_twins();
  for (const auto& executable : registry<Executable>().all()) {
    for (std::string& each : executable->read(owners)) uncarried.insert(std::move(each));
  }
  RecoveryBlockers found;
  for (const std::string& each : uncarried) found.push_back({each});
  return found;
}

void Executable::forget(const Context& context, bool abandon) {
  for (const auto& graph : registry<Graph>().all()) graph->forget(context, abandon);
  for (const auto& executable : registry<Executable>().all()) {
    executable->is_forgotten_ |=
        executable->context_ == &context || (abandon && executable->context_ == nullptr);
    if (executable->is_forgotten_) executable->blockers_ = {};
    executable->origin_->forget(context, abandon);
    if (executable->latest_) executable->latest_->forget(context, abandon);
  }
}

CUgraphExec Executable::instantiate(Graph& graph) {
  Context* const home = context_ != nullptr && context_->is_active() ? context_ : nullptr;
  Marked marked = instantiate_marked(graph.driver_handle(), owned(), flags_, home);
  markers_ = std::move(marked.markers);
  marked_ = std::move(marked.clone);
  CUgraphExec made = marked.driver_side;
  if (made != nullptr) return made;
  const LaunchHold hold(graph.driver_handle(), owned());
  DRIVER(cuGraphInstantiateWithFlags).or_throw(&made, graph.driver_handle(), flags_);
  return made;
}

CUgraphExec Executable::rebuild() {
  if (!blockers_.empty() || is_forgotten_)
    throw driver::Failure(CUDA_ERROR_INVALID_HANDLE, "the graph ended with its instance");
  std::optional<driver::ScopedContext> scope;
  if (context_ != nullptr && context_->is_active()) scope.emplace(context_->driver_handle());

  // What has been replaced may name memory that is gone, so as little of it as possible is built again.
  if (latest_ && changes_.empty() && (!origin_->has_source() || !origin_->can_be_built())) {
    origin_ = std::move(latest_);
    named_by_origin_ = contents_.allocations;
  }
  for (auto& [node, change] : changes_) {
    if (latest_ || !change.parameters || origin_->is_built()) continue;
    origin_->replace(*origin_->twin_of({node}), *change.parameters, change.child.get());
    change.parameters.reset();
    change.child = nullptr;
  }

  CUgraphExec made = instantiate(*origin_);
  try {
    apply_changes(made);
  } catch (...) {
    DRIVER(cuGraphExecDestroy)(made);
    throw;
  }
  return made;
}

void Executable::apply_changes(CUgraphExec driver_side) {
  CUgraphExecUpdateResultInfo outcome{};
  if (const auto result =
          latest_ ? update_marked(driver_side, latest_->driver_handle(), owned(), outcome) : std::nullopt) {
    if (*result != CUDA_SUCCESS) throw driver::Failure(*result, "the graph can't be updated again");
  } else if (latest_) {
    const LaunchHold hold(latest_->driver_handle(), owned());
    DRIVER(cuGraphExecUpdate_v2).or_throw(driver_side, latest_->driver_handle(), &outcome);
  }
  for (const auto& each : changes_) {
    const Change& change = each.second;
    CUgraphNode twin =
        as_instantiated(static_cast<CUgraphNode>(origin_->twin_of({each.first})->driver_handle()));
    if (change.is_enabled) DRIVER(cuGraphNodeSetEnabled).or_throw(driver_side, twin, *change.is_enabled);
    if (!change.parameters) continue;
    change.parameters->with_parameters([&](CUgraphNodeParams& parameters) {
      if (change.child) parameters.graph.graph = change.child->driver_handle();
      DRIVER(cuGraphExecNodeSetParams).or_throw(driver_side, twin, &parameters);
    });
  }
}

}  // namespace unstick::objects
