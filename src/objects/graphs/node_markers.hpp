#pragma once

#include "objects/graphs/graph_plan.hpp"
#include "objects/memory/marker_words.hpp"

namespace unstick::objects {

/// Shows which of a graph's kernels the GPU had come to. The driver's executable is made from a clone of the
/// graph in which nodes write 1, 2, 3 and so on to a marker, behind each kernel that all other nodes are
/// before or after. Each takes longer than a small kernel does, so only `--trace` has them. Whatever can fail
/// throws `driver::Failure`.
class NodeMarkers {
 public:
  /// A marked clone, which is destroyed with its last owner.
  using Clone = std::shared_ptr<CUgraph_st>;

  /// Null if the graph has no place for a marker.
  static std::unique_ptr<NodeMarkers> for_graph(CUgraph graph, Context& context);

  /// For that graph, or one that is to update it. Null if its shape differs.
  Clone mark(CUgraph graph) const;

  /// The launches that the graph may have been running. A graph that has finished looks like one that has
  /// just begun.
  void list_running(const GraphPlan& plan, std::vector<NodeLaunch>& into) const;

  NodeMarkers(Context& context, std::vector<size_t> places);

 private:
  Context& context_;
  const std::vector<size_t> places_;  // How many nodes are ahead of each marker.
  const marker_words::Word word_;
};

}  // namespace unstick::objects
