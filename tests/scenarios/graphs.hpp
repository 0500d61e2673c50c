#pragma once

#include "carried.hpp"

namespace scenario {

/// The parameters of a node that runs `add` or `fill` on one word.
struct WordKernel {
  WordKernel(CUfunction function, CUdeviceptr target, unsigned operand) : word(target), value(operand) {
    node = {function, 1, 1, 1, 1, 1, 1, 0, pointers.data(), nullptr, nullptr, nullptr};
  }
  WordKernel(const WordKernel&) = delete;
  WordKernel& operator=(const WordKernel&) = delete;

  CUgraphNode add_to(CUgraph graph, const std::vector<CUgraphNode>& after = {}) const {
    CUgraphNode made = nullptr;
    EXPECT_OK(cuGraphAddKernelNode(&made, graph, after.data(), after.size(), &node));
    return made;
  }

  CUdeviceptr word;
  unsigned count = 1;
  unsigned value;
  std::array<void*, 3> pointers{&word, &count, &value};
  CUDA_KERNEL_NODE_PARAMS node{};
};

inline CUgraph new_graph() {
  CUgraph graph = nullptr;
  EXPECT_OK(cuGraphCreate(&graph, 0));
  return graph;
}

inline std::vector<CUgraphNode> nodes_of(CUgraph graph) {
  size_t count = 0;
  EXPECT_OK(cuGraphGetNodes(graph, nullptr, &count));
  std::vector<CUgraphNode> nodes(count);
  EXPECT_OK(cuGraphGetNodes(graph, nodes.data(), &count));
  return nodes;
}

inline unsigned result_of(CUgraphExec executable, CUdeviceptr word) {
  EXPECT_OK(cuGraphLaunch(executable, nullptr));
  return read_word(word);
}

/// Makes what is queued on `to` from now on wait for what `from` holds.
inline void order(CUstream from, CUstream to, CUevent through) {
  EXPECT_OK(cuEventRecord(through, from));
  EXPECT_OK(cuStreamWaitEvent(to, through, 0));
}

inline CUgraphNodeType type_of(CUgraphNode node) {
  CUgraphNodeType type{};
  EXPECT_OK(cuGraphNodeGetType(node, &type));
  return type;
}

inline void update(CUgraphExec executable, CUgraph from) {
  CUgraphExecUpdateResultInfo info{};
  EXPECT_OK(cuGraphExecUpdate(executable, from, &info));
}

}  // namespace scenario
