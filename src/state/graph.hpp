#pragma once

#include "state/graph_part.hpp"
#include "state/node_plan.hpp"
#include "state/obstacle.hpp"

namespace unstick::state {

/// A graph is followed by no record of calls. It is read at each switch, and built again from that reading.
/// Whatever can fail throws `driver::Failure`.
class Graph final : public Object<CUgraph> {
 public:
  /// A copy that only unstick knows of. Null if the driver can't clone this graph.
  static std::shared_ptr<Graph> copy_of(CUgraph real);

  Graph(CUgraph real, bool is_public) : Object(real), is_public_(is_public) {}
  ~Graph() override;

  /// Does nothing unless it was used in the current instance. Returns what it has that can't be carried.
  std::vector<std::string> read(Owners& owners);

  /// Builds it, and says whether that worked.
  bool can_be_built();

  /// The nodes that the last reading found, but for those in child graphs.
  std::vector<std::shared_ptr<GraphPart>> nodes() const;

  /// For a graph that has yet to be built again: gives a node other parameters, or another child.
  void replace(const GraphPart& node, const NodePlan& parameters, const Graph* child);

  /// The program has reset a stuck context, so this graph is not to stand in the way of a new instance.
  bool is_expendable = false;

 private:
  struct Plan;
  struct Node {
    std::shared_ptr<GraphPart> part;
    NodePlan parameters;
    std::vector<std::pair<CUkernelNodeAttrID, CUkernelNodeAttrValue>> attributes = {};
    std::shared_ptr<GraphPart> child_part = nullptr;
    std::shared_ptr<const Plan> child = nullptr;
  };
  struct Plan {
    std::vector<Node> nodes;
    std::vector<size_t> from, to;
    std::vector<CUgraphEdgeData> edge_data;
  };

  CUgraph rebuild() override;
  Plan read_plan(CUgraph real, Owners& owners, std::vector<std::string>& uncarried);
  Node read_node(CUgraphNode real, Owners& owners, std::vector<std::string>& uncarried);
  std::shared_ptr<GraphPart> adopt(void* real);
  static void fill(CUgraph real, const Plan& plan, bool has_own_parts);
  static CUgraphNode add(CUgraph graph, const Node& node);

  const bool is_public_;
  bool is_carried_ = true;
  Plan plan_;
  std::set<std::shared_ptr<GraphPart>> parts_;
};

}  // namespace unstick::state
