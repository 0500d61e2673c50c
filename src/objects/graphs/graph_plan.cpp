#include "objects/graphs/graph_plan.hpp"

#include <cstring>

#include "objects/graphs/graph_shape.hpp"

namespace unstick::objects {
namespace {

struct PlannedCondition {
  const GraphPlan* plan;
  GraphNotes::Condition condition;
};

/// By the order in which the program made the handles.
std::map<uint64_t, PlannedCondition> conditions_of(const GraphPlan& outermost) {
  std::map<uint64_t, PlannedCondition> all;
  outermost.for_each_plan([&](const GraphPlan& plan) {
    for (const GraphNotes::Condition& each : plan.conditions) all.insert({each.order, {&plan, each}});
  });
  return all;
}

/// The driver numbers conditional handles as they are made, and a body's can be made only once the body is
/// there. So the handles are made in the program's order, each after just the nodes that it needs.
class GraphBuilder {
 public:
  GraphBuilder(const GraphPlan& outermost, CUgraph driver_side) : outermost_(outermost) {
    sites_[&outermost].driver_side = driver_side;
    outermost.for_each_plan([&](const GraphPlan& plan) {
      for (size_t i = 0; i < plan.nodes.size(); ++i) {
        for (const GraphPlan& each : plan.nodes[i].inner)
          sites_[&each] = {&plan, i, sites_[&plan].has_own_parts && each.part != nullptr};
      }
    });
  }

  void build() {
    for (const auto& [order, each] : conditions_of(outermost_)) add_condition(*each.plan, each.condition);
    outermost_.for_each_plan([&](const GraphPlan& plan) {
      const Site& site = add_nodes(plan, plan.nodes.size());
      for (size_t i = 0; i < plan.from.size(); ++i) {
        DRIVER(cuGraphAddDependencies_v2)
            .or_throw(site.driver_side, &site.made[plan.from[i]], &site.made[plan.to[i]], &plan.edge_data[i],
                      1);
      }
    });
  }

 private:
  struct Site {
    const GraphPlan* parent = nullptr;
    size_t holder = 0;  ///< Which of the parent's nodes the graph lies in.
    bool has_own_parts = true;
    CUgraph driver_side = nullptr;
    std::vector<CUgraphNode> made = {};
  };

  void add_condition(const GraphPlan& plan, const GraphNotes::Condition& condition) {
    CUgraph graph = add_nodes(plan, 0).driver_side;
    CUcontext context = condition.context->driver_handle();
    const driver::ScopedContext scope(context);
    CUgraphConditionalHandle made = 0;
    DRIVER(cuGraphConditionalHandleCreate)
        .or_throw(&made, graph, context, condition.initial, condition.flags);
    if (made != condition.handle)
      throw driver::Failure(CUDA_ERROR_NOT_SUPPORTED, "the driver gave a conditional handle another value");
  }

  /// Makes the graph, and its first `count` nodes.
  Site& add_nodes(const GraphPlan& plan, size_t count) {
    Site& site = sites_.at(&plan);
    if (site.driver_side == nullptr) add_nodes(*site.parent, site.holder + 1);
    while (site.made.size() < count) {
      const GraphPlan::Node& node = plan.nodes[site.made.size()];
      std::vector<CUgraph> inner;
      site.made.push_back(add_node(site.driver_side, node, inner));
      if (site.has_own_parts) GraphPart::mark_made(node.part, site.made.back());
      for (size_t i = 0; i < inner.size(); ++i) {
        Site& within = sites_.at(&node.inner[i]);
        within.driver_side = inner[i];
        if (within.has_own_parts) GraphPart::mark_made(node.inner[i].part, inner[i]);
      }
    }
    return site;
  }

  static CUgraphNode add_node(CUgraph graph, const GraphPlan::Node& node, std::vector<CUgraph>& inner) {
    if (node.parameters.type() == CU_GRAPH_NODE_TYPE_GRAPH) return add_child(graph, inner);
    if (node.parameters.type() == CU_GRAPH_NODE_TYPE_CONDITIONAL)
      return add_conditional(graph, node.part->notes.conditional.value(), inner);
    CUgraphNode made = nullptr;
    node.parameters.with_parameters([&](CUgraphNodeParams& parameters) {
      DRIVER(cuGraphAddNode_v2).or_throw(&made, graph, nullptr, nullptr, 0, &parameters);
    });
    for (const auto& [id, value] : node.attributes) {
      const std::optional<CUkernelNodeAttrValue> now = attribute_of(made, id);
      if (!now || std::memcmp(now->pad, value.pad, sizeof value.pad) != 0)
        DRIVER(cuGraphKernelNodeSetAttribute).or_throw(made, id, &value);
    }
    return made;
  }

  /// The child starts empty, and is filled where it lies: the driver would only clone a graph that it is
  /// given here.
  static CUgraphNode add_child(CUgraph graph, std::vector<CUgraph>& inner) {
    CUgraph empty = nullptr;
    DRIVER(cuGraphCreate).or_throw(&empty, 0);
    CUgraphNodeParams parameters = blank_node(CU_GRAPH_NODE_TYPE_GRAPH);
    parameters.graph.graph = empty;
    CUgraphNode made = nullptr;
    const CUresult result = DRIVER(cuGraphAddNode_v2)(&made, graph, nullptr, nullptr, 0, &parameters);
    DRIVER(cuGraphDestroy)(empty);
    if (result != CUDA_SUCCESS) throw driver::Failure(result, "a child graph can't be added");
    inner = {graph_shape::child_of(made)};
    return made;
  }

  static CUgraphNode add_conditional(CUgraph graph, const GraphNotes::Conditional& conditional,
                                     std::vector<CUgraph>& inner) {
    const auto size = static_cast<unsigned>(conditional.bodies.size());
    CUgraphNodeParams parameters = blank_node(CU_GRAPH_NODE_TYPE_CONDITIONAL);
    parameters.conditional.handle = conditional.handle;
    parameters.conditional.type = conditional.type;
    parameters.conditional.size = size;
    parameters.conditional.ctx = conditional.context->driver_handle();
    const driver::ScopedContext scope(parameters.conditional.ctx);
    CUgraphNode made = nullptr;
    DRIVER(cuGraphAddNode_v2).or_throw(&made, graph, nullptr, nullptr, 0, &parameters);
    inner.assign(parameters.conditional.phGraph_out, parameters.conditional.phGraph_out + size);
    return made;
  }

  const GraphPlan& outermost_;
  std::unordered_map<const GraphPlan*, Site> sites_;
};

}  // namespace

std::optional<CUkernelNodeAttrValue> attribute_of(CUgraphNode node, CUkernelNodeAttrID id) {
  CUkernelNodeAttrValue value;
  std::memset(&value, 0, sizeof value);
  return DRIVER(cuGraphKernelNodeGetAttribute)(node, id, &value) == CUDA_SUCCESS ? std::optional(value)
                                                                                 : std::nullopt;
}

void GraphPlan::Node::list_launch(std::vector<NodeLaunch>& into) const {
  parameters.list_launch(into);
  // Only a kernel's node has attributes.
  for (const auto& [id, value] : attributes) {
    if (id == CU_LAUNCH_ATTRIBUTE_COOPERATIVE) into.back().is_cooperative = value.cooperative != 0;
    if (id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION)
      into.back().cluster = {value.clusterDim.x, value.clusterDim.y, value.clusterDim.z};
  }
}

void GraphPlan::for_each_plan(FunctionRef<void(const GraphPlan&)> visit) const {
  visit(*this);
  for (const Node& node : nodes) {
    for (const GraphPlan& each : node.inner) each.for_each_plan(visit);
  }
}

GraphPlan::Node* GraphPlan::find(const GraphPart& node) {
  for (Node& each : nodes) {
    if (each.part.get() == &node) return &each;
    for (GraphPlan& plan : each.inner) {
      if (Node* found = plan.find(node)) return found;
    }
  }
  return nullptr;
}

bool GraphPlan::has_counted_conditions() const {
  uint64_t count = 0;
  const std::map<uint64_t, PlannedCondition> all = conditions_of(*this);
  return std::all_of(all.begin(), all.end(),
                     [&](const auto& each) { return each.second.condition.handle <= ++count; });
}

void GraphPlan::build_in(CUgraph driver_side) const { GraphBuilder(*this, driver_side).build(); }

}  // namespace unstick::objects
