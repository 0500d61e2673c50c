#pragma once

#include <unordered_set>

#include "objects/graphs/graph_memory.hpp"

namespace unstick::objects {

/// Places one graph's allocations. Each may reuse the addresses of allocations whose free it depends on.
/// Whatever can fail throws `driver::Failure`, and then changes nothing.
class GraphLayout {
 public:
  /// Adds the node to the current instance's graph, and returns it. Null if there is to be none.
  using AddNode = FunctionRef<CUgraphNode()>;
  using Nodes = std::span<const CUgraphNode>;

  /// `after` are the node's dependencies, as the current instance knows them.
  std::shared_ptr<GraphAllocation> allocate(const CUDA_MEM_ALLOC_NODE_PARAMS& request, Nodes after,
                                            AddNode add);
  std::shared_ptr<GraphAllocation> free(uint64_t start, Nodes after, AddNode add);

  /// Only one executable at a time may use these addresses, and that executable owns `user`.
  std::weak_ptr<void> user;

  /// The user's latest launch, which may outlive the executable.
  std::shared_ptr<Position> last_use = std::make_shared<Position>();

 private:
  struct Gap {
    Range range;
    std::shared_ptr<GraphBlock> block;
  };
  using Gaps = std::vector<Gap>;  // By address.

  struct Ancestry {
    std::unordered_set<CUgraphNode> nodes;
    Gaps gaps;
  };

  Ancestry look_behind(Nodes after);
  void pass_on(Ancestry ancestry, CUgraphNode heir);
  static void give(Gaps& gaps, Gap gap);
  Gap take(Gaps& gaps, CUdevice device, size_t size);
  Gap take_more(Gaps& gaps, CUdevice device, size_t size);

  std::map<CUdevice, std::shared_ptr<GraphBlock>> newest_;
  std::map<uint64_t, std::shared_ptr<GraphAllocation>> unfreed_;
  std::set<std::shared_ptr<GraphAllocation>> freed_for_others_;

  /// Each gap is listed at one node, by which the gap is certain to be free. The first node that allocates or
  /// frees behind that node takes its gaps over, so no part of the graph needs searching twice.
  std::unordered_map<CUgraphNode, Gaps> gaps_;
  std::unordered_set<CUgraphNode> searched_;
  driver::Generation generation_ = driver::generation();
};

}  // namespace unstick::objects
