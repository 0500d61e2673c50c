#include "objects/graphs/node_markers.hpp"

#include <set>
#include <unordered_map>

#include "objects/graphs/graph_shape.hpp"

namespace unstick::objects {
namespace {

/// A graph's nodes, by index, in an order that they can run in.
struct RunOrder {
  RunOrder(size_t count, std::span<const size_t> from, std::span<const size_t> to,
           std::span<const CUgraphEdgeData> edges)
      : next(count) {
    std::vector<std::vector<size_t>> after(count), before(count);
    std::vector<bool> may_overlap(count);
    for (size_t i = 0; i < from.size(); ++i) {
      after[from[i]].push_back(to[i]);
      before[to[i]].push_back(from[i]);
      if (edges[i].type != 0 || edges[i].from_port != 0) may_overlap[from[i]] = true;
    }
    std::vector<size_t> awaited(count);
    for (size_t each = 0; each < count; ++each) {
      awaited[each] = before[each].size();
      if (awaited[each] == 0) nodes.push_back(each);
    }
    std::set<size_t> exits;  // Of the nodes so far.
    for (size_t done = 0; done < nodes.size(); ++done) {
      const size_t node = nodes[done];
      const bool is_alone = done + 1 == nodes.size();
      for (const size_t each : before[node]) exits.erase(each);
      exits.insert(node);
      for (const size_t each : after[node]) {
        if (--awaited[each] == 0) nodes.push_back(each);
      }
      if (after[node].size() == 1 && before[after[node][0]].size() == 1) next[node] = after[node][0];
      if (is_alone && exits.size() == 1 && !may_overlap[node] && (next[node] || after[node].empty()))
        places.insert(done + 1);
    }
  }

  std::vector<size_t> nodes;
  std::vector<std::optional<size_t>> next;  ///< The node's only dependent, if that has no other dependency.
  std::set<size_t> places;                  ///< For markers, by how many nodes are ahead.
};

RunOrder order_of(CUgraph graph, const std::vector<CUgraphNode>& nodes) {
  size_t count = 0;
  DRIVER(cuGraphGetEdges_v2).or_throw(graph, nullptr, nullptr, nullptr, &count);
  std::vector<CUgraphNode> starts(count), ends(count);
  std::vector<CUgraphEdgeData> edges(count);
  if (count > 0) DRIVER(cuGraphGetEdges_v2).or_throw(graph, starts.data(), ends.data(), edges.data(), &count);
  std::unordered_map<CUgraphNode, size_t> index;
  for (CUgraphNode each : nodes) index.emplace(each, index.size());
  std::vector<size_t> from, to;
  for (size_t i = 0; i < count; ++i) {
    from.push_back(index.at(starts[i]));
    to.push_back(index.at(ends[i]));
  }
  return {nodes.size(), from, to, edges};
}

}  // namespace

std::unique_ptr<NodeMarkers> NodeMarkers::for_graph(CUgraph graph, Context& context) {
  const std::vector<CUgraphNode> nodes = graph_shape::nodes_of(graph);
  std::vector<bool> is_kernel;
  for (CUgraphNode each : nodes) {
    const CUgraphNodeType type = graph_shape::type_of(each);
    // unstick can't find an inner graph's nodes in a clone, nor does it translate the calls that change a
    // semaphore's.
    if (type == CU_GRAPH_NODE_TYPE_GRAPH || type == CU_GRAPH_NODE_TYPE_CONDITIONAL ||
        graph_shape::is_semaphore(type))
      return nullptr;
    is_kernel.push_back(type == CU_GRAPH_NODE_TYPE_KERNEL);
  }
  if (std::count(is_kernel.begin(), is_kernel.end(), true) < 2) return nullptr;

  const RunOrder order = order_of(graph, nodes);
  std::vector<size_t> places;
  for (const size_t place : order.places) {
    if (!is_kernel[order.nodes[place - 1]]) continue;
    // The marker ends with its context, so that must be the kernel's.
    CUcontext home = NodePlan::read(nodes[order.nodes[place - 1]]).kernel.ctx;
    if (home != nullptr && home != context.driver_handle()) return nullptr;
    places.push_back(place);
  }
  return places.empty() ? nullptr : std::make_unique<NodeMarkers>(context, std::move(places));
}

NodeMarkers::NodeMarkers(Context& context, std::vector<size_t> places)
    : context_(context), places_(std::move(places)), word_(marker_words::take(context)) {
  *word_ = 0;
}

NodeMarkers::Clone NodeMarkers::mark(CUgraph graph) const {
  CUgraph made = nullptr;
  DRIVER(cuGraphClone).or_throw(&made, graph);
  Clone clone(made, [generation = driver::generation()](CUgraph own) {
    if (generation == driver::generation()) DRIVER(cuGraphDestroy)(own);
  });
  const std::vector<CUgraphNode> nodes = graph_shape::nodes_of(made);
  const RunOrder order = order_of(made, nodes);
  CUstreamBatchMemOpParams write{};
  write.writeValue.operation = CU_STREAM_MEM_OP_WRITE_VALUE_32;
  write.writeValue.address = address_of(word_.get());
  const CUDA_BATCH_MEM_OP_NODE_PARAMS parameters{context_.driver_handle(), 1, &write, 0};
  for (const size_t place : places_) {
    if (!order.places.contains(place)) return nullptr;
    const size_t last = order.nodes[place - 1];
    ++write.writeValue.value;
    CUgraphNode marker = nullptr;
    DRIVER(cuGraphAddBatchMemOpNode).or_throw(&marker, made, &nodes[last], 1, &parameters);
    if (!order.next[last]) continue;
    DRIVER(cuGraphRemoveDependencies_v2).or_throw(made, &nodes[last], &nodes[*order.next[last]], nullptr, 1);
    DRIVER(cuGraphAddDependencies_v2).or_throw(made, &marker, &nodes[*order.next[last]], nullptr, 1);
  }
  return clone;
}

void NodeMarkers::list_running(const GraphPlan& plan, std::vector<NodeLaunch>& into) const {
  const RunOrder order(plan.nodes.size(), plan.from, plan.to, plan.edge_data);
  const size_t passed = std::min<size_t>(*word_, places_.size());
  const size_t first = passed > 0 ? places_[passed - 1] : 0;
  const size_t end = passed < places_.size() ? places_[passed] : order.nodes.size();
  for (size_t i = 0; i < order.nodes.size(); ++i) {
    if ((i >= first && i < end) || (passed == places_.size() && i < places_.front()))
      plan.nodes[order.nodes[i]].list_launch(into);
  }
}

}  // namespace unstick::objects
