#include "objects/graphs/graph.hpp"

#include "objects/core/thread.hpp"
#include "objects/graphs/graph_shape.hpp"
#include "support/mutex.hpp"

namespace unstick::objects {
namespace {

/// Which attributes a node has depends on the driver and the GPU, so all are tried.
constexpr int most_attributes = 24;

struct Graphs {
  Mutex<LockKind::graphs> mutex;
  std::set<Graph*> all;
};

struct Unloading {
  ~Unloading() {
    const Context* home = code->home();
    if (generation == driver::generation() && (home == nullptr || home->lifetime() == lifetime)) unload();
  }

  std::shared_ptr<Code> code;
  std::function<void()> unload;
  uint64_t lifetime = code->home() != nullptr ? code->home()->lifetime() : 0;
  driver::Generation generation = driver::generation();
};

const char* why_uncarried(CUgraphNodeType type) {
  switch (type) {
    case CU_GRAPH_NODE_TYPE_KERNEL:
    case CU_GRAPH_NODE_TYPE_MEMCPY:
    case CU_GRAPH_NODE_TYPE_MEMSET:
    case CU_GRAPH_NODE_TYPE_HOST:
    case CU_GRAPH_NODE_TYPE_GRAPH:
    case CU_GRAPH_NODE_TYPE_EMPTY:
    case CU_GRAPH_NODE_TYPE_WAIT_EVENT:
    case CU_GRAPH_NODE_TYPE_EVENT_RECORD:
    case CU_GRAPH_NODE_TYPE_BATCH_MEM_OP:
    case CU_GRAPH_NODE_TYPE_CONDITIONAL:
      return nullptr;
    case CU_GRAPH_NODE_TYPE_MEM_ALLOC:
    case CU_GRAPH_NODE_TYPE_MEM_FREE:
      return "graph memory that the driver placed";
    default:
      return graph_shape::is_semaphore(type) ? GraphBlockers::semaphore
                                             : "a graph with a node of an unknown type";
  }
}

}  // namespace

std::shared_ptr<Graph> Graph::copy_of(CUgraph driver_side, AppHandle<CUgraph> source) {
  CUgraph clone = nullptr;
  if (DRIVER(cuGraphClone)(&clone, driver_side) == CUDA_SUCCESS)
    return std::make_shared<Graph>(clone, false, source);
  auto copy = std::make_shared<Graph>(nullptr, false, source);
  copy->take_driver_handle();
  copy->is_clone_ = false;
  if (const std::shared_ptr<Graph> original = copy->source_.lock())
    copy->notes.conditions = original->notes.conditions;
  Owners owners = Owners::of_current_instance();
  copy->take_reading(driver_side, {owners, true});
  return copy;
}

Graph* Graph::around(AppHandle<CUgraph> graph) {
  if (Graph* known = registry<Graph>().find(graph)) return known;
  const GraphPart* part = GraphPart::any_have_notes() ? registry<GraphPart>().find({graph.value}) : nullptr;
  return part != nullptr ? static_cast<Graph*>(part->owner()) : nullptr;
}

GraphNotes& Graph::notes_of(AppHandle<CUgraph> graph) {
  if (Graph* known = registry<Graph>().find(graph)) return known->notes;
  auto* driver_side = static_cast<CUgraph>(GraphPart::driver_handle_for(graph.value));
  size_t count = 0;
  DRIVER(cuGraphGetNodes).or_throw(driver_side, nullptr, &count);  // The driver says whether it is a graph.
  return part_in(graph, driver_side)->notes;
}

std::shared_ptr<GraphPart> Graph::part_in(AppHandle<CUgraph> graph, void* driver_side) {
  Graph* owner = around(graph);
  std::shared_ptr<GraphPart> part = GraphPart::for_notes(driver_side, owner);
  if (owner != nullptr) owner->parts_.insert(part);
  return part;
}

void Graph::mark_moved(AppHandle<CUgraph> child, CUgraph driver_side, AppHandle<CUgraph> parent) {
  const std::shared_ptr<Graph> moved = registry<Graph>().share(child);
  if (!moved) return;
  registry<Graph>().remove(*moved);
  const auto part = std::make_shared<GraphPart>(child.value);
  registry<GraphPart>().add(part);
  GraphPart::mark_made(part, driver_side);
  part->notes = std::move(moved->notes);

  GraphPart::Set parts = std::exchange(moved->parts_, {});
  parts.insert(part);
  Graph* heir = around(parent);
  for (const auto& each : parts) each->set_owner(heir);
  if (heir == nullptr) return;
  heir->parts_.merge(parts);
  if (moved->layout && !heir->layout) heir->layout.emplace();
  const std::lock_guard lock(immortal<Graphs>().mutex);
  heir->contexts_.merge(moved->contexts_);
  heir->unloadings_.insert(heir->unloadings_.end(), moved->unloadings_.begin(), moved->unloadings_.end());
}

Graph::Graph(CUgraph driver_side, bool is_public, AppHandle<CUgraph> source)
    : Object(driver_side), is_public_(is_public), source_(registry<Graph>().share(source)) {
  mark_used();
  auto& graphs = immortal<Graphs>();
  const std::lock_guard lock(graphs.mutex);
  graphs.all.insert(this);
  const std::shared_ptr<Graph> original = source_.lock();
  if (!original) return;
  unloadings_ = original->unloadings_;
  contexts_.insert(original->contexts_.begin(), original->contexts_.end());
}

void Graph::mark_used() {
  record_context(Thread::self().active_context());
  const std::lock_guard lock(immortal<Graphs>().mutex);
  last_used_ = Kernel::put_in_graphs;
}

void Graph::record_context(const Context* context) {
  const std::lock_guard lock(immortal<Graphs>().mutex);
  contexts_.insert(context);
}

bool Graph::names_freed_memory() const {
  bool found = false;
  if (!is_carried_) return found;
  plan_.for_each_plan([&](const GraphPlan& plan) {
    for (const GraphPlan::Node& each : plan.nodes) found |= each.parameters.names_freed_memory();
  });
  return found;
}

void Graph::list_launches(std::vector<NodeLaunch>& into, const NodeMarkers* markers) const {
  if (!is_carried_ || is_forgotten_) {
    into.emplace_back();
  } else if (markers != nullptr) {
    return markers->list_running(plan_, into);
  }
  plan_.for_each_plan([&](const GraphPlan& plan) {
    for (const GraphPlan::Node& each : plan.nodes) each.list_launch(into);
  });
}

void Graph::list_changed(AppHandle<CUgraphNode> node, const NodePlan& parameters,
                         std::vector<NodeLaunch>& into) {
  GraphPlan::Node changed{twin_of(node), parameters};
  if (const GraphPlan::Node* first = changed.part ? plan_.find(*changed.part) : nullptr)
    changed.attributes = first->attributes;
  changed.list_launch(into);
}

Graph::~Graph() {
  for (const auto& part : parts_) part->forget();
  if (CUgraph own = take_driver_handle(); own != nullptr && !is_public_) DRIVER(cuGraphDestroy)(own);
  auto& graphs = immortal<Graphs>();
  const std::lock_guard lock(graphs.mutex);
  graphs.all.erase(this);
}

bool Graph::put_off_unloading(Code& code, const std::function<void()>& unload) {
  uint64_t since = Kernel::in_no_graph;
  for (const Kernel* each : KernelTable::of(code).all())
    since = std::min(since, each->in_graphs_since.load());
  std::shared_ptr<Unloading> unloading;
  auto& graphs = immortal<Graphs>();
  const std::lock_guard lock(graphs.mutex);
  for (Graph* each : graphs.all) {
    if (each->last_used_ < since || !each->is_built()) continue;
    if (!unloading) unloading.reset(new Unloading{code.shared_from_this(), unload});
    each->unloadings_.push_back(unloading);
  }
  return unloading != nullptr;
}

std::vector<std::string> Graph::read(Owners& owners) {
  if (!can_be_asked()) return {};
  take_reading(driver_handle(), {owners});
  return uncarried_;
}

void Graph::take_reading(CUgraph driver_side, Reading reading) {
  uncarried_.clear();
  const GraphPart::Set before = std::exchange(parts_, {});
  try {
    plan_ = read_plan(driver_side, notes, reading);
    if (!plan_.has_counted_conditions())
      uncarried_.emplace_back("a graph with a conditional handle whose value can't be had again");
  } catch (const driver::Failure& failure) {
    uncarried_.push_back(std::string("a graph that can't be read: ") + failure.what());
    parts_.insert(before.begin(), before.end());
  }
  for (const auto& part : before) {
    if (!parts_.contains(part)) part->forget();
  }
  is_carried_ = uncarried_.empty();
}

std::shared_ptr<GraphPart> Graph::adopt(void* driver_side) {
  return *parts_.insert(GraphPart::of(driver_side, this, is_public_)).first;
}

std::shared_ptr<GraphPart> Graph::part_for(void* driver_side, Reading reading) {
  if (!reading.is_of_source) return adopt(driver_side);
  auto part = std::make_shared<GraphPart>(*this);
  parts_.insert(part);
  if (const std::shared_ptr<GraphPart> original = GraphPart::find(driver_side)) {
    part->notes.conditions = original->notes.conditions;
    part->notes.conditional = original->notes.conditional;
  }
  return part;
}

GraphPlan Graph::read_plan(CUgraph driver_side, const GraphNotes& its_notes, Reading reading) {
  const std::vector<CUgraphNode> nodes = graph_shape::nodes_of(driver_side);
  GraphPlan plan;
  plan.conditions = its_notes.conditions;
  std::unordered_map<CUgraphNode, size_t> index;
  for (CUgraphNode each : nodes) {
    index.emplace(each, plan.nodes.size());
    plan.nodes.push_back(read_node(each, reading));
  }

  // An update pairs nodes by the order of their dependencies, which a list of edges need not keep.
  for (CUgraphNode each : nodes) {
    const auto [before, data] = graph_shape::dependencies_of(each);
    for (CUgraphNode dependency : before) plan.from.push_back(index.at(dependency));
    plan.to.resize(plan.from.size(), index.at(each));
    plan.edge_data.insert(plan.edge_data.end(), data.begin(), data.end());
  }
  return plan;
}

GraphPlan::Node Graph::read_node(CUgraphNode driver_side, Reading reading) {
  const CUgraphNodeParams parameters = NodePlan::read(driver_side);
  if (const char* why = why_uncarried(parameters.type)) uncarried_.emplace_back(why);

  GraphPlan::Node node{part_for(driver_side, reading), NodePlan(parameters, reading.owners)};
  // As in a clone, a node in a child graph has no twin: an executable may be given another child.
  if (reading.is_of_source && !reading.is_in_child)
    twins_[static_cast<CUgraphNode>(GraphPart::app_handle_for(driver_side))] = node.part;
  for (int each = 1; each < most_attributes && parameters.type == CU_GRAPH_NODE_TYPE_KERNEL; ++each) {
    const auto id = static_cast<CUkernelNodeAttrID>(each);
    const std::optional<CUkernelNodeAttrValue> value = attribute_of(driver_side, id);
    if (!value) continue;
    node.attributes.emplace_back(id, *value);
    if (id == CU_LAUNCH_ATTRIBUTE_DEVICE_UPDATABLE_KERNEL_NODE &&
        value->deviceUpdatableKernelNode.deviceUpdatable != 0)
      uncarried_.emplace_back(GraphBlockers::device_updatable);
  }
  read_inner(driver_side, node, reading);
  return node;
}

void Graph::read_inner(CUgraphNode driver_side, GraphPlan::Node& node, Reading reading) {
  const CUgraphNodeType type = node.parameters.type();
  std::optional<GraphNotes::Conditional>& conditional = node.part->notes.conditional;
  if (type == CU_GRAPH_NODE_TYPE_CONDITIONAL && !conditional)
    uncarried_.emplace_back("a graph with a conditional node whose parameters are not known");
  if (type == CU_GRAPH_NODE_TYPE_CONDITIONAL && reading.is_in_child)
    uncarried_.emplace_back("a conditional node inside a child graph");

  reading.is_in_child |= type == CU_GRAPH_NODE_TYPE_GRAPH;
  node.part->within.clear();
  for (CUgraph graph : graph_shape::graphs_in(driver_side, type)) {
    const std::shared_ptr<GraphPart> part = part_for(graph, reading);
    if (conditional) conditional->bodies[node.inner.size()] = part;
    GraphPlan& plan = node.inner.emplace_back(read_plan(graph, part->notes, reading));
    plan.part = part;
    node.part->within.insert(part);
    for (const GraphPlan::Node& each : plan.nodes) {
      node.part->within.insert(each.part);
      node.part->within.insert(each.part->within.begin(), each.part->within.end());
    }
  }
}

std::shared_ptr<GraphPart> Graph::twin_of(AppHandle<CUgraphNode> node) {
  if (const auto known = twins_.find(node.value); known != twins_.end()) return known->second;
  if (!is_original() || is_forgotten_) return nullptr;
  CUgraphNode twin = nullptr;
  if (DRIVER(cuGraphNodeFindInClone)(&twin,
                                     static_cast<CUgraphNode>(GraphPart::driver_handle_for(node.value)),
                                     driver_handle()) != CUDA_SUCCESS)
    return nullptr;
  return twins_[node.value] = adopt(twin);
}

void Graph::find_twins() {
  const std::shared_ptr<Graph> source = source_.lock();
  if (!source || source->is_forgotten_) return;
  for (const GraphPlan::Node& each : source->plan_.nodes)
    twin_of({static_cast<CUgraphNode>(each.part->app_handle().value)});
}

void Graph::forget(const Context& context, bool abandon) {
  const std::lock_guard lock(immortal<Graphs>().mutex);
  if (!contexts_.contains(&context) && !(abandon && (!is_carried_ || names_freed_memory()))) return;
  is_forgotten_ = true;
  is_carried_ = false;
  notes.blockers = {};
}

void Graph::replace(const GraphPart& node, const NodePlan& parameters, const Graph* child) {
  GraphPlan::Node* found = plan_.find(node);
  if (found == nullptr) return;
  found->parameters = parameters;
  if (child != nullptr) found->inner = {child->plan_};
}

bool Graph::can_be_built() {
  try {
    return driver_handle() != nullptr;
  } catch (const driver::Failure& failure) {
    if (failure.code() != CUDA_ERROR_INVALID_VALUE && failure.code() != CUDA_ERROR_INVALID_HANDLE) throw;
    return false;
  }
}

CUgraph Graph::rebuild() {
  if (!is_carried_) throw driver::Failure(CUDA_ERROR_INVALID_HANDLE, "the graph ended with its instance");
  CUgraph made = nullptr;
  DRIVER(cuGraphCreate).or_throw(&made, 0);
  try {
    plan_.build_in(made);
  } catch (...) {
    for (const auto& part : parts_) part->mark_unmade();
    DRIVER(cuGraphDestroy)(made);
    throw;
  }
  const std::lock_guard lock(immortal<Graphs>().mutex);
  last_used_ = Kernel::put_in_graphs;
  return made;
}

}  // namespace unstick::objects
