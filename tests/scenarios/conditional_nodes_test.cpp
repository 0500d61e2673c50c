// Graphs with conditional nodes.

#include "graphs.hpp"

namespace scenario {
namespace {

struct Branching {
  CUgraphNode node = nullptr;
  const CUgraph* bodies = nullptr;  ///< The driver's own array.
};

/// Builds graphs that add to `sum`.
struct ConditionalGraphs {
  explicit ConditionalGraphs(const Gpu& given) : gpu(given), add(given.kernel("add")) {
    CUmodule module = nullptr;
    EXPECT_OK(cuModuleLoadData(&module, kernels_ptx("conditional_kernels").c_str()));
    EXPECT_OK(cuModuleGetFunction(&choose, module, "choose"));
    EXPECT_OK(cuModuleGetFunction(&count_down, module, "count_down"));
  }

  CUgraphConditionalHandle new_handle(CUgraph graph, unsigned initial = 0) const {
    CUgraphConditionalHandle handle = 0;
    EXPECT_OK(
        cuGraphConditionalHandleCreate(&handle, graph, gpu.context, initial, CU_GRAPH_COND_ASSIGN_DEFAULT));
    return handle;
  }

  static CUgraphNode add_setter(CUgraph graph, CUfunction setter, CUdeviceptr word,
                                CUgraphConditionalHandle handle, const std::vector<CUgraphNode>& after = {}) {
    std::array<void*, 2> arguments{&word, &handle};
    const CUDA_KERNEL_NODE_PARAMS kernel{setter,           1,       1,       1,      1, 1, 1, 0,
                                         arguments.data(), nullptr, nullptr, nullptr};
    CUgraphNode node = nullptr;
    EXPECT_OK(cuGraphAddKernelNode(&node, graph, after.data(), after.size(), &kernel));
    return node;
  }

  Branching add_conditional(CUgraph graph, CUgraphConditionalHandle handle, CUgraphConditionalNodeType type,
                            unsigned size, const std::vector<CUgraphNode>& after = {}) const {
    CUgraphNodeParams parameters{};
    parameters.type = CU_GRAPH_NODE_TYPE_CONDITIONAL;
    parameters.conditional = {handle, type, size, nullptr, gpu.context};
    CUgraphNode node = nullptr;
    EXPECT_OK(cuGraphAddNode(&node, graph, after.data(), nullptr, after.size(), &parameters));
    return {node, parameters.conditional.phGraph_out};
  }

  /// The value of `input` chooses among bodies that add 1, 10, 100 and so on.
  Branching add_choice(CUgraph graph, CUgraphConditionalNodeType type, unsigned size) const {
    const CUgraphConditionalHandle handle = new_handle(graph);
    const Branching made =
        add_conditional(graph, handle, type, size, {add_setter(graph, choose, input, handle)});
    for (unsigned i = 0, amount = 1; i < size; ++i, amount *= 10)
      WordKernel(add, sum, amount).add_to(made.bodies[i]);
    return made;
  }

  /// Adds `amount` as many times as `input` says. Returns the node that adds.
  CUgraphNode add_loop(CUgraph graph, unsigned amount) const {
    const CUgraphConditionalHandle handle = new_handle(graph, 1);
    CUgraph body = add_conditional(graph, handle, CU_GRAPH_COND_TYPE_WHILE, 1).bodies[0];
    CUgraphNode adds = WordKernel(add, sum, amount).add_to(body);
    add_setter(body, count_down, input, handle, {adds});
    return adds;
  }

  unsigned run(CUgraphExec executable, unsigned given) const {
    EXPECT_OK(cuMemsetD32Async(input, given, 1, nullptr));
    EXPECT_OK(cuMemsetD32Async(sum, 0, 1, nullptr));
    return result_of(executable, sum);
  }

  const Gpu& gpu;
  CUfunction add;
  CUfunction choose = nullptr;
  CUfunction count_down = nullptr;
  CUdeviceptr input = new_word();
  CUdeviceptr sum = new_word();
};

TEST_P(Carried, ConditionalNodesThatChooseABody) {
  const ConditionalGraphs graphs(*gpu);
  const std::array<CUgraph, 3> made{new_graph(), new_graph(), new_graph()};
  graphs.add_choice(made[0], CU_GRAPH_COND_TYPE_IF, 1);
  graphs.add_choice(made[1], CU_GRAPH_COND_TYPE_IF, 2);
  graphs.add_choice(made[2], CU_GRAPH_COND_TYPE_SWITCH, 3);
  CUgraphExec only_if = instantiate(made[0]);
  CUgraphExec if_else = instantiate(made[1]);
  EXPECT_OK(cuGraphDestroy(made[1]));
  for (int round = 0; round < 2; ++round) {
    disturb();
    CUgraphExec by_case = instantiate(made[2]);
    EXPECT_EQ(graphs.run(only_if, 5), 1U);
    EXPECT_EQ(graphs.run(only_if, 0), 0U);
    EXPECT_EQ(graphs.run(if_else, 0), 10U);
    EXPECT_EQ(graphs.run(by_case, 2), 100U);
    EXPECT_EQ(graphs.run(by_case, 3), 0U);
    EXPECT_OK(cuGraphExecDestroy(by_case));
  }
}

TEST_P(Carried, ConditionalNodesNestedWithTheirHandlesMadeInTurn) {
  const ConditionalGraphs graphs(*gpu);
  CUgraph graph = new_graph();
  const Branching first =
      graphs.add_conditional(graph, graphs.new_handle(graph, 1), CU_GRAPH_COND_TYPE_IF, 1);
  graphs.add_loop(first.bodies[0], 7);
  const Branching second =
      graphs.add_conditional(graph, graphs.new_handle(graph, 0), CU_GRAPH_COND_TYPE_IF, 2, {first.node});
  WordKernel(graphs.add, graphs.sum, 100).add_to(second.bodies[0]);
  CUgraphNode last = WordKernel(graphs.add, graphs.sum, 1000).add_to(second.bodies[1]);
  CUgraphExec executable = instantiate(graph);
  for (int round = 0; round < 2; ++round) {
    disturb();
    EXPECT_EQ(graphs.run(executable, 3), 1021U);
    EXPECT_EQ(type_of(second.node), CU_GRAPH_NODE_TYPE_CONDITIONAL);
    EXPECT_EQ(nodes_of(second.bodies[1]), std::vector{last});
  }
  EXPECT_OK(cuGraphExecDestroy(executable));
  WordKernel(graphs.add, graphs.sum, 20'000).add_to(second.bodies[1], {last});
  EXPECT_EQ(graphs.run(instantiate(graph), 2), 21'014U);
  EXPECT_OK(cuGraphDestroy(graph));
}

TEST_P(Carried, ConditionalNodesMadeByCapture) {
  const ConditionalGraphs graphs(*gpu);
  CUstream stream = new_stream();
  CUstream inner = new_stream();
  CUgraph graph = capture(stream, [&] {
    EXPECT_OK(launch(graphs.add, stream, graphs.sum, 1U, 100U));
    CUstreamCaptureStatus status{};
    CUgraph so_far = nullptr;
    const CUgraphNode* last = nullptr;
    size_t count = 0;
    EXPECT_OK(cuStreamGetCaptureInfo(stream, &status, nullptr, &so_far, &last, nullptr, &count));
    const CUgraphConditionalHandle handle = graphs.new_handle(so_far, 1);
    Branching loop =
        graphs.add_conditional(so_far, handle, CU_GRAPH_COND_TYPE_WHILE, 1, {last, last + count});
    EXPECT_OK(cuStreamUpdateCaptureDependencies(stream, &loop.node, nullptr, 1,
                                                CU_STREAM_SET_CAPTURE_DEPENDENCIES));

    CUgraph body = nullptr;
    EXPECT_OK(cuStreamBeginCaptureToGraph(inner, loop.bodies[0], nullptr, nullptr, 0,
                                          CU_STREAM_CAPTURE_MODE_GLOBAL));
    EXPECT_OK(cuStreamGetCaptureInfo(inner, &status, nullptr, &body, nullptr, nullptr, nullptr));
    EXPECT_EQ(body, loop.bodies[0]);
    EXPECT_OK(launch(graphs.add, inner, graphs.sum, 1U, 1U));
    EXPECT_OK(launch(graphs.count_down, inner, graphs.input, handle));
    EXPECT_OK(cuStreamEndCapture(inner, &body));
    EXPECT_EQ(body, loop.bodies[0]);
  });
  CUgraphExec executable = instantiate(graph);
  disturb();
  EXPECT_EQ(graphs.run(executable, 4), 104U);
  EXPECT_OK(cuGraphDestroy(graph));
  disturb();
  EXPECT_EQ(graphs.run(executable, 5), 105U);
}

TEST_P(Carried, ConditionalNodesOfAnExecutableThatWasChanged) {
  const ConditionalGraphs graphs(*gpu);
  CUgraph graph = new_graph();
  CUgraphNode adds = graphs.add_loop(graph, 1);
  CUgraphExec executable = instantiate(graph);
  const auto set_amount = [&](unsigned amount) {
    const WordKernel changed(graphs.add, graphs.sum, amount);
    EXPECT_OK(cuGraphExecKernelNodeSetParams(executable, adds, &changed.node));
  };
  set_amount(10);
  disturb();
  EXPECT_EQ(graphs.run(executable, 2), 20U);

  CUgraph other = new_graph();
  graphs.add_loop(other, 100);
  update(executable, other);
  EXPECT_OK(cuGraphDestroy(other));
  disturb();
  EXPECT_EQ(graphs.run(executable, 2), 200U);

  set_amount(1000);
  EXPECT_OK(cuGraphDestroy(graph));
  disturb();
  EXPECT_EQ(graphs.run(executable, 2), 2000U);
}

TEST(PlainConditionalNode, KeepsItsGraphFromBeingClonedOrInstantiatedTwice) {
  const Gpu gpu;
  const ConditionalGraphs graphs(gpu);
  CUgraph graph = new_graph();
  graphs.add_loop(graph, 1);
  CUgraphExec executable = instantiate(graph);
  CUgraph clone = nullptr;
  CUgraphExec second = nullptr;
  EXPECT_RESULT(cuGraphClone(&clone, graph), CUDA_ERROR_NOT_SUPPORTED);
  EXPECT_RESULT(cuGraphInstantiate(&second, graph, 0), CUDA_ERROR_NOT_SUPPORTED);
  EXPECT_EQ(graphs.run(executable, 3), 3U);
}

TEST(ConditionalNode, WhoseBodyFaultsIsASuspectAndCanBeMended) {
  const Gpu gpu;
  const ConditionalGraphs graphs(gpu);
  CUgraph graph = new_graph();
  const Branching branch =
      graphs.add_conditional(graph, graphs.new_handle(graph, 1), CU_GRAPH_COND_TYPE_IF, 1);
  CUgraphNode bad = WordKernel(gpu.kernel("fill"), nowhere, 1).add_to(branch.bodies[0]);
  CUgraphExec executable = instantiate(graph);
  EXPECT_OK(cuGraphLaunch(executable, nullptr));
  EXPECT_RESULT(cuStreamSynchronize(nullptr), illegal_address);
  expect_recoveries(1);
  EXPECT_EQ(last_fault()["launches/0/kernel"], "fill");
  const WordKernel good(gpu.kernel("fill"), graphs.sum, 9);
  EXPECT_OK(cuGraphExecKernelNodeSetParams(executable, bad, &good.node));
  EXPECT_EQ(graphs.run(executable, 0), 9U);
}

TEST(ConditionalNode, WhoseBodyWasBeingCapturedAtAFaultFailsThatCapture) {
  const Gpu gpu;
  const ConditionalGraphs graphs(gpu);
  CUstream stream = new_stream();
  CUstream doomed = new_stream();
  CUgraph graph = new_graph();
  CUgraph body =
      graphs.add_conditional(graph, graphs.new_handle(graph, 1), CU_GRAPH_COND_TYPE_IF, 1).bodies[0];
  const auto capture_body = [&](const std::function<void()>& first) {
    EXPECT_OK(cuStreamBeginCaptureToGraph(stream, body, nullptr, nullptr, 0, CU_STREAM_CAPTURE_MODE_RELAXED));
    first();
    EXPECT_OK(launch(graphs.add, stream, graphs.sum, 1U, 1U));
    return cuStreamEndCapture(stream, nullptr);
  };
  const auto fault = [&] {
    gpu.crash(doomed);
    EXPECT_RESULT(cuStreamSynchronize(doomed), illegal_address);
  };
  EXPECT_RESULT(capture_body(fault), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
  EXPECT_OK(capture_body([] {}));
  EXPECT_EQ(graphs.run(instantiate(graph), 0), 1U);
}

TEST(ConditionalNodeOnSim, WhoseHandleCannotBeCountedUpToAgainDeclines) {
  const Gpu gpu;
  const ConditionalGraphs graphs(gpu);
  CUgraph graph = new_graph();
  const Branching doomed = graphs.add_conditional(graph, graphs.new_handle(graph), CU_GRAPH_COND_TYPE_IF, 1);
  graphs.add_loop(doomed.bodies[0], 1);
  graphs.add_loop(graph, 1);
  EXPECT_OK(cuGraphDestroyNode(doomed.node));
  gpu.fault();
  expect_declined("conditional handle");
}

}  // namespace
}  // namespace scenario
