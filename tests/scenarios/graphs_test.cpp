// Graphs, captures, and the program's own functions in a stream.

#include <atomic>

#include "graphs.hpp"

namespace scenario {
namespace {

void count_call(void* calls) { ++*static_cast<std::atomic<int>*>(calls); }

TEST_P(Carried, ACapturedGraphWithAFork) {
  const CUdeviceptr word = new_word();
  const CUdeviceptr other = new_word();
  CUstream stream = new_stream();
  CUstream branch = new_stream();
  CUevent event = new_event(CU_EVENT_DISABLE_TIMING);
  std::atomic<int> calls = 0;
  unsigned* pinned = nullptr;
  EXPECT_OK(cuMemAllocHost(reinterpret_cast<void**>(&pinned), sizeof *pinned));
  CUgraph graph = capture(stream, [&] {
    EXPECT_OK(cuMemsetD32Async(word, 5, 1, stream));
    order(stream, branch, event);
    EXPECT_OK(gpu->run("add", branch, word, 1U, 10U));
    EXPECT_OK(gpu->run("add", stream, other, 1U, 1U));
    order(branch, stream, event);
    EXPECT_OK(cuMemcpyDtoHAsync(pinned, word, sizeof *pinned, stream));
    EXPECT_OK(cuLaunchHostFunc(stream, count_call, &calls));
  });
  CUgraphExec earlier = instantiate(graph);
  EXPECT_OK(cuGraphLaunch(earlier, stream));
  disturb();
  *pinned = 0;
  EXPECT_OK(cuGraphLaunch(earlier, stream));
  EXPECT_OK(cuGraphLaunch(instantiate(graph), stream));
  EXPECT_OK(cuStreamSynchronize(stream));
  EXPECT_EQ(*pinned, 15U);
  EXPECT_EQ(read_word(other), 3U);
  EXPECT_EQ(calls, 3);
  EXPECT_EQ(nodes_of(graph).size(), 5U);
  EXPECT_OK(cuGraphExecDestroy(earlier));
  EXPECT_OK(cuGraphDestroy(graph));
}

TEST_P(Carried, AGraphBuiltByHandAndItsNodes) {
  const CUdeviceptr word = new_word();
  CUgraph graph = new_graph();
  const CUDA_MEMSET_NODE_PARAMS five{word, 0, 5, sizeof(unsigned), 1, 1};
  CUgraphNode set = nullptr;
  CUgraphNode joint = nullptr;
  CUkernelNodeAttrValue attribute{};
  attribute.priority = -1;
  EXPECT_OK(cuGraphAddMemsetNode(&set, graph, nullptr, 0, &five, gpu->context));
  EXPECT_OK(cuGraphAddEmptyNode(&joint, graph, &set, 1));
  CUgraphNode add = WordKernel(gpu->kernel("add"), word, 10).add_to(graph, {joint});
  CUgraphNode doomed = WordKernel(gpu->kernel("fill"), word, 0).add_to(graph, {add});
  EXPECT_OK(cuGraphKernelNodeSetAttribute(add, CU_LAUNCH_ATTRIBUTE_PRIORITY, &attribute));
  const std::vector<CUgraphNode> nodes = nodes_of(graph);
  disturb();

  CUDA_KERNEL_NODE_PARAMS kept{};
  attribute = {};
  EXPECT_EQ(nodes_of(graph), nodes);
  EXPECT_OK(cuGraphKernelNodeGetAttribute(add, CU_LAUNCH_ATTRIBUTE_PRIORITY, &attribute));
  EXPECT_OK(cuGraphKernelNodeGetParams(add, &kept));
  EXPECT_EQ(attribute.priority, -1);
  EXPECT_EQ(kept.func, gpu->kernel("add"));
  EXPECT_EQ(kept.ctx, gpu->context);
  ASSERT_NE(kept.kernelParams, nullptr);
  EXPECT_EQ(*static_cast<unsigned*>(kept.kernelParams[2]), 10U);

  EXPECT_OK(cuGraphDestroyNode(doomed));
  const WordKernel twenty(kept.func, word, 20);
  EXPECT_OK(cuGraphKernelNodeSetParams(add, &twenty.node));
  CUgraphNode last = WordKernel(kept.func, word, 100).add_to(graph);
  EXPECT_OK(cuGraphAddDependencies(graph, &add, &last, nullptr, 1));
  EXPECT_EQ(result_of(instantiate(graph), word), 125U);
}

/// A rebuilt graph with a child, and another whose new nodes are given the values that the first one frees.
class FreedNodesOnSim : public testing::Test {
 protected:
  FreedNodesOnSim() {
    CUgraph child = new_graph();
    WordKernel(gpu.kernel("add"), word, 1000).add_to(child);
    EXPECT_OK(cuGraphAddChildGraphNode(&holder, doomed, nullptr, 0, child));
    gpu.fault();
    EXPECT_EQ(nodes_of(doomed), std::vector{holder});
    EXPECT_TRUE(nodes_of(heir).empty());
  }

  void add_nodes() {
    for (CUgraphNode& each : added) each = WordKernel(gpu.kernel("add"), word, 1).add_to(heir);
  }

  void expect_their_handles_work() {
    const WordKernel ten(gpu.kernel("add"), word, 10);
    for (CUgraphNode each : added) EXPECT_OK(cuGraphKernelNodeSetParams(each, &ten.node));
    EXPECT_EQ(result_of(instantiate(heir), word), 10 * added.size());
  }

  Gpu gpu;
  CUdeviceptr word = new_word();
  CUgraph doomed = new_graph();
  CUgraph heir = new_graph();
  CUgraphNode holder = nullptr;
  std::array<CUgraphNode, 8> added{};
};

TEST_F(FreedNodesOnSim, GoToAnotherThreadWhileTheirGraphIsDestroyed) {
  Worker other(gpu.context);
  board::hold_next("cuGraphDestroy", [&] { other.run([&] { add_nodes(); }); });
  EXPECT_OK(cuGraphDestroy(doomed));
  expect_their_handles_work();
}

TEST_F(FreedNodesOnSim, GoToAnotherThreadWhileANodeIsDestroyed) {
  Worker other(gpu.context);
  board::hold_next("cuGraphDestroyNode", [&] { other.run([&] { add_nodes(); }); });
  EXPECT_OK(cuGraphDestroyNode(holder));
  expect_their_handles_work();
}

TEST_F(FreedNodesOnSim, IncludeThoseWithinADestroyedNode) {
  EXPECT_OK(cuGraphDestroyNode(holder));
  add_nodes();
  EXPECT_OK(cuGraphDestroy(doomed));
  expect_their_handles_work();
}

TEST_F(FreedNodesOnSim, AreNotFreedIfTheDriverRefuses) {
  board::fail_next("cuGraphDestroy", invalid_value);
  EXPECT_RESULT(cuGraphDestroy(doomed), invalid_value);
  board::fail_next("cuGraphDestroyNode", invalid_value);
  EXPECT_RESULT(cuGraphDestroyNode(holder), invalid_value);
  EXPECT_EQ(nodes_of(doomed), std::vector{holder});
}

TEST_P(Carried, AChildGraphChangedInPlaceAndAClone) {
  const CUdeviceptr word = new_word();
  CUgraph parent = new_graph();
  CUgraph child = new_graph();
  CUgraph embedded = nullptr;
  CUgraph clone = nullptr;
  CUgraphNode holder = nullptr;
  CUgraphNode fill = WordKernel(gpu->kernel("fill"), word, 1).add_to(parent);
  WordKernel(gpu->kernel("add"), word, 10).add_to(child);
  EXPECT_OK(cuGraphAddChildGraphNode(&holder, parent, &fill, 1, child));
  EXPECT_OK(cuGraphDestroy(child));
  EXPECT_OK(cuGraphChildGraphNodeGetGraph(holder, &embedded));
  EXPECT_OK(cuGraphClone(&clone, parent));
  const std::vector<CUgraphNode> inner = nodes_of(embedded);
  CUgraphExec earlier = instantiate(parent);
  disturb();

  const WordKernel two(gpu->kernel("fill"), word, 2);
  CUgraphNode cloned_fill = nullptr;
  WordKernel(gpu->kernel("add"), word, 100).add_to(embedded, inner);
  EXPECT_OK(cuGraphNodeFindInClone(&cloned_fill, fill, clone));
  EXPECT_OK(cuGraphKernelNodeSetParams(cloned_fill, &two.node));
  EXPECT_EQ(result_of(earlier, word), 11U);
  EXPECT_EQ(result_of(instantiate(parent), word), 111U);
  EXPECT_EQ(result_of(instantiate(clone), word), 12U);
}

TEST_P(Carried, AGraphBesideOneWhoseKernelWasUnloaded) {
  const CUdeviceptr word = new_word(1);
  Gpu other = *gpu;
  other.load();
  CUgraph stale = new_graph();
  CUgraph good = new_graph();
  WordKernel(other.kernel("add"), word, 5).add_to(stale);
  WordKernel(gpu->kernel("add"), word, 10).add_to(good);
  EXPECT_OK(cuModuleUnload(other.module));
  disturb();

  EXPECT_EQ(result_of(instantiate(good), word), 11U);
  EXPECT_OK(cuGraphDestroy(stale));
  EXPECT_OK(cuGraphDestroy(good));
}

TEST_P(Carried, AnExecutableUpdatedAsAWhole) {
  const CUdeviceptr word = new_word();
  CUstream stream = new_stream();
  const auto adding = [&](unsigned amount) {
    return capture(stream, [&] {
      EXPECT_OK(gpu->run("fill", stream, word, 1U, 1U));
      EXPECT_OK(gpu->run("add", stream, word, 1U, amount));
    });
  };
  CUgraphExec executable = instantiate(adding(10));
  const auto update = [&](CUgraph from) {
    CUgraphExecUpdateResultInfo info{};
    const CUresult result = cuGraphExecUpdate(executable, from, &info);
    EXPECT_OK(cuGraphDestroy(from));
    return result;
  };
  EXPECT_OK(update(adding(20)));
  EXPECT_RESULT(update(capture(stream, [&] { EXPECT_OK(gpu->run("fill", stream, word, 1U, 9U)); })),
                CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE);
  disturb();
  EXPECT_EQ(result_of(executable, word), 21U);
  EXPECT_OK(update(adding(30)));
  EXPECT_EQ(result_of(executable, word), 31U);
}

TEST_P(Carried, AnExecutableUpdatedByNodeWithOneDisabled) {
  const CUdeviceptr word = new_word();
  CUfunction add = gpu->kernel("add");
  CUgraph graph = new_graph();
  CUgraphNode fill = WordKernel(gpu->kernel("fill"), word, 1).add_to(graph);
  CUgraphNode tens = WordKernel(add, word, 10).add_to(graph, {fill});
  CUgraphNode hundreds = WordKernel(add, word, 100).add_to(graph, {tens});
  CUgraphExec executable = instantiate(graph);
  const WordKernel twenty(add, word, 20);
  EXPECT_OK(cuGraphExecKernelNodeSetParams(executable, tens, &twenty.node));
  EXPECT_OK(cuGraphNodeSetEnabled(executable, hundreds, 0));
  disturb();

  unsigned enabled = 1;
  EXPECT_OK(cuGraphNodeGetEnabled(executable, hundreds, &enabled));
  EXPECT_EQ(enabled, 0U);
  EXPECT_EQ(result_of(executable, word), 21U);
  WordKernel more(add, word, 300);
  CUgraphNodeParams general{};
  general.type = CU_GRAPH_NODE_TYPE_KERNEL;
  general.kernel = {add, 1, 1, 1, 1, 1, 1, 0, more.pointers.data(), nullptr, nullptr, nullptr};
  EXPECT_OK(cuGraphExecNodeSetParams(executable, hundreds, &general));
  EXPECT_OK(cuGraphNodeSetEnabled(executable, hundreds, 1));
  EXPECT_EQ(result_of(executable, word), 321U);
  EXPECT_EQ(result_of(instantiate(graph), word), 111U);
}

TEST_P(Carried, AnExecutableWhoseGraphWasChangedAndDestroyed) {
  const CUdeviceptr word = new_word();
  const WordKernel later(gpu->kernel("add"), word, 100);
  CUgraph graph = new_graph();
  CUgraphNode node = WordKernel(gpu->kernel("add"), word, 1).add_to(graph);
  CUgraphExec executable = nullptr;
  cuuint64_t flags = 0;
  EXPECT_OK(cuGraphInstantiate(&executable, graph, CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH));
  EXPECT_OK(cuGraphKernelNodeSetParams(node, &later.node));
  EXPECT_OK(cuGraphDestroy(graph));
  disturb();
  EXPECT_EQ(result_of(executable, word), 1U);
  EXPECT_OK(cuGraphExecGetFlags(executable, &flags));
  EXPECT_EQ(flags, CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH);
  EXPECT_OK(cuGraphExecDestroy(executable));
}

TEST_P(MostlySimCarried, GraphsLeftUnusedThroughTwoSwitches) {
  const CUdeviceptr word = new_word();
  CUgraph graph = new_graph();
  CUgraph forgotten = new_graph();
  CUgraphNode node = WordKernel(gpu->kernel("add"), word, 1).add_to(graph);
  CUgraphExec executable = instantiate(graph);
  CUgraphExec never_run = instantiate(graph);
  disturb();
  disturb();
  EXPECT_OK(cuGraphDestroy(forgotten));
  EXPECT_OK(cuGraphExecDestroy(never_run));
  EXPECT_EQ(result_of(executable, word), 1U);
  disturb();
  const WordKernel ten(gpu->kernel("add"), word, 10);
  EXPECT_OK(cuGraphExecKernelNodeSetParams(executable, node, &ten.node));
  EXPECT_EQ(result_of(executable, word), 11U);
}

TEST_P(MostlySimCarried, AGraphThatHoldsEventsAnArrayAVariableAndPackedArguments) {
  CUstream stream = new_stream();
  CUevent awaited = new_event();
  CUevent recorded = new_event();
  CUarray array = new_array();
  CUdeviceptr bias = 0;
  EXPECT_OK(cuModuleGetGlobal(&bias, nullptr, gpu->module, "bias"));
  struct {
    CUdeviceptr word;
    unsigned count, amount;
  } packed{new_word(), 1, 10};
  const CUdeviceptr word = packed.word;
  size_t size = sizeof packed;
  std::array<void*, 5> extra{CU_LAUNCH_PARAM_BUFFER_POINTER, &packed, CU_LAUNCH_PARAM_BUFFER_SIZE, &size,
                             CU_LAUNCH_PARAM_END};
  CUDA_MEMCPY2D copy{};
  copy.srcMemoryType = CU_MEMORYTYPE_DEVICE;
  copy.srcDevice = word;
  copy.dstMemoryType = CU_MEMORYTYPE_ARRAY;
  copy.dstArray = array;
  copy.srcPitch = copy.WidthInBytes = sizeof(unsigned);
  copy.Height = 1;
  CUgraphExec executable = instantiate(capture(stream, [&] {
    EXPECT_OK(cuStreamWaitEvent(stream, awaited, CU_EVENT_WAIT_EXTERNAL));
    EXPECT_OK(cuMemcpyDtoDAsync(word, bias, sizeof(unsigned), stream));
    EXPECT_OK(cuLaunchKernel(gpu->kernel("add"), 1, 1, 1, 1, 1, 1, 0, stream, nullptr, extra.data()));
    EXPECT_OK(cuMemcpy2DAsync(&copy, stream));
    EXPECT_OK(cuEventRecordWithFlags(recorded, stream, CU_EVENT_RECORD_EXTERNAL));
  }));
  packed = {};
  disturb();
  EXPECT_OK(cuGraphLaunch(executable, stream));
  EXPECT_OK(cuEventSynchronize(recorded));
  EXPECT_OK(gpu->run("read_texture", nullptr, word, new_texture(array), 0U, 0U));
  EXPECT_EQ(read_word(word), 17U);
}

TEST_P(Carried, TheArgumentsThatAKernelNodeShowed) {
  const CUdeviceptr word = new_word();
  CUgraph graph = new_graph();
  CUgraphNode node = WordKernel(gpu->kernel("add"), word, 10).add_to(graph);
  disturb();
  CUDA_KERNEL_NODE_PARAMS shown{};
  EXPECT_OK(cuGraphKernelNodeGetParams(node, &shown));
  for (int i = 0; i < 3; ++i) disturb();
  EXPECT_EQ(*static_cast<CUdeviceptr*>(shown.kernelParams[0]), word);
  EXPECT_EQ(*static_cast<unsigned*>(shown.kernelParams[2]), 10U);
  CUgraphNode again = nullptr;
  EXPECT_OK(cuGraphAddKernelNode(&again, graph, &node, 1, &shown));
  EXPECT_EQ(result_of(instantiate(graph), word), 20U);
}

TEST(Graph, ThatTheDeviceCanLaunchDeclines) {
  const Gpu gpu;
  CUgraph graph = new_graph();
  WordKernel(gpu.kernel("add"), new_word(), 1).add_to(graph);
  CUgraphExec executable = nullptr;
  EXPECT_OK(cuGraphInstantiate(&executable, graph, CUDA_GRAPH_INSTANTIATE_FLAG_DEVICE_LAUNCH));
  gpu.fault();
  expect_declined("the device can launch");
}

TEST(Graph, ThatFaultsIsToldOnceAndCanBeMended) {
  const Gpu gpu;
  const CUdeviceptr word = new_word();
  CUgraph graph = new_graph();
  CUgraphNode bad = WordKernel(gpu.kernel("fill"), nowhere, 1).add_to(graph);
  WordKernel(gpu.kernel("add"), word, 10).add_to(graph, {bad});
  CUgraphExec executable = instantiate(graph);
  EXPECT_OK(cuGraphLaunch(executable, nullptr));
  EXPECT_RESULT(cuStreamSynchronize(nullptr), illegal_address);
  EXPECT_EQ(read_word(word), 0U);
  const WordKernel good(gpu.kernel("fill"), word, 1);
  EXPECT_OK(cuGraphExecKernelNodeSetParams(executable, bad, &good.node));
  EXPECT_EQ(result_of(executable, word), 11U);
  expect_recoveries(1);
}

TEST(GraphOnSim, ThatWaitsForLostWorkIsDropped) {
  const Gpu gpu;
  const CUdeviceptr word = new_word(1);
  CUstream faulty = new_stream();
  CUstream other = new_stream();
  CUevent event = new_event();
  CUgraph graph = new_graph();
  CUgraphNode waits = nullptr;
  EXPECT_OK(cuGraphAddEventWaitNode(&waits, graph, nullptr, 0, event));
  WordKernel(gpu.kernel("add"), word, 10).add_to(graph, {waits});
  CUgraphExec executable = instantiate(graph);
  gpu.crash_now(faulty);
  EXPECT_OK(cuEventRecord(event, faulty));
  EXPECT_OK(cuGraphLaunch(executable, other));
  EXPECT_RESULT(cuStreamSynchronize(other), illegal_address);
  EXPECT_EQ(read_word(word), 1U);
}

TEST(GraphOnSim, ThatIsDroppedMarksTheEventsThatItWouldRecord) {
  const Gpu gpu;
  CUstream faulty = new_stream();
  gpu.crash_now(faulty);
  CUevent event = new_event();
  expect_recoveries(1);
  CUgraph graph = new_graph();
  CUgraphNode records = nullptr;
  EXPECT_OK(cuGraphAddEventRecordNode(&records, graph, nullptr, 0, event));
  EXPECT_OK(cuGraphLaunch(instantiate(graph), faulty));
  EXPECT_RESULT(cuEventSynchronize(event), illegal_address);
}

TEST(GraphOnSim, ThatFillsFreedMemoryDeclines) {
  const Gpu gpu;
  CUstream stream = new_stream();
  const CUdeviceptr word = new_word();
  capture(stream, [&] { EXPECT_OK(cuMemsetD32Async(word, 1, 1, stream)); });
  EXPECT_OK(cuMemFree(word));
  gpu.fault();
  expect_declined("has been freed");
  EXPECT_OK(cuDevicePrimaryCtxReset(0));
  Gpu().expect_working();
}

TEST(GraphOnSim, OutlivesAContextThatItNeverUsed) {
  EXPECT_OK(cuInit(0));
  CUgraph graph = new_graph();
  EXPECT_OK(cuCtxDestroy(new_context()));
  const Gpu gpu;
  const CUdeviceptr word = new_word(1);
  WordKernel(gpu.kernel("add"), word, 10).add_to(graph);
  gpu.fault();
  EXPECT_EQ(result_of(instantiate(graph), word), 11U);
}

TEST(PlainGraphOnSim, KeepsNoModuleLoadedThatItCannotBeUsing) {
  Gpu gpu;
  const CUdeviceptr word = new_word();
  WordKernel(gpu.kernel("add"), word, 1).add_to(new_graph());
  const int64_t modules = board::count(board::Live::module);
  gpu.load();
  CUgraph brief = new_graph();
  WordKernel(gpu.kernel("add"), word, 1).add_to(brief);
  EXPECT_OK(cuModuleUnload(gpu.module));
  EXPECT_OK(cuGraphDestroy(brief));
  EXPECT_EQ(board::count(board::Live::module), modules);
}

TEST(Capture, OpenAtAFaultSwallowsItsWorkFailsAndCanBeBegunAgain) {
  const Gpu gpu;
  const CUdeviceptr word = new_word();
  CUfunction add = gpu.kernel("add");
  CUstream stream = new_stream();
  CUstream branch = new_stream();
  CUstream late_branch = new_stream();
  CUstream doomed = new_stream();
  CUevent event = new_event(CU_EVENT_DISABLE_TIMING);
  const auto work = [&](const std::function<void()>& half_way) {
    EXPECT_OK(launch(add, stream, word, 1U, 1U));
    order(stream, branch, event);
    half_way();
    EXPECT_OK(launch(add, branch, word, 1U, 10U));
    order(branch, late_branch, event);
    EXPECT_OK(launch(add, late_branch, word, 1U, 100U));
    order(late_branch, stream, event);
    EXPECT_OK(launch(add, stream, word, 1U, 1000U));
  };
  EXPECT_OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_RELAXED));
  work([&] {
    gpu.crash(doomed);
    EXPECT_RESULT(cuStreamSynchronize(doomed), illegal_address);
  });
  CUgraph graph = nullptr;
  EXPECT_RESULT(cuStreamEndCapture(stream, &graph), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
  EXPECT_EQ(graph, nullptr);
  expect_recoveries(1);
  EXPECT_OK(cuCtxSynchronize());
  EXPECT_EQ(read_word(word), 0U);

  EXPECT_OK(launch(add, branch, word, 1U, 1U));
  EXPECT_OK(cuStreamSynchronize(branch));
  EXPECT_EQ(result_of(instantiate(capture(stream, [&] { work([] {}); })), word), 1112U);
}

TEST(CaptureOnSim, WhoseEndIsTheFirstCallToMeetTheFaultFailsAndDoesNotUseTheErrorUp) {
  const Gpu gpu;
  CUstream stream = new_stream();
  CUstream doomed = new_stream();
  CUgraph graph = nullptr;
  EXPECT_OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_RELAXED));
  gpu.crash_now(doomed);
  EXPECT_RESULT(cuStreamEndCapture(stream, &graph), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
  EXPECT_RESULT(cuStreamSynchronize(doomed), illegal_address);
  gpu.expect_working();
}

TEST(PlainCapture, DescribesItself) {
  const Gpu gpu;
  const CUdeviceptr word = new_word();
  CUstream stream = new_stream();
  CUstreamCaptureStatus status{};
  CUgraph so_far = nullptr;
  std::vector<CUgraphNode> last;
  CUgraph graph = capture(stream, [&] {
    const CUgraphNode* nodes = nullptr;
    size_t count = 0;
    EXPECT_OK(gpu.run("add", stream, word, 1U, 1U));
    EXPECT_OK(cuStreamGetCaptureInfo(stream, &status, nullptr, &so_far, &nodes, nullptr, &count));
    last.assign(nodes, nodes + count);
  });
  EXPECT_EQ(status, CU_STREAM_CAPTURE_STATUS_ACTIVE);
  EXPECT_EQ(so_far, graph);
  EXPECT_EQ(last, nodes_of(graph));
  EXPECT_EQ(read_word(word), 0U);
}

TEST(HostFunction, BehindAFaultNeverRunsAndBlocksNothing) {
  const Gpu gpu;
  std::atomic<int> before = 0;
  std::atomic<int> behind = 0;
  std::atomic<int> after = 0;
  EXPECT_OK(cuLaunchHostFunc(nullptr, count_call, &before));
  gpu.crash();
  EXPECT_OK(cuLaunchHostFunc(nullptr, count_call, &behind));
  EXPECT_RESULT(cuCtxSynchronize(), illegal_address);
  EXPECT_OK(cuLaunchHostFunc(nullptr, count_call, &after));
  EXPECT_OK(cuCtxSynchronize());
  expect_recoveries(1);
  EXPECT_EQ((std::vector<int>{before, behind, after}), (std::vector{1, 0, 1}));
}

TEST(Callback, BehindAFaultRunsOnceWithTheError) {
  struct Calls {
    std::atomic<CUstream> stream = nullptr;
    std::atomic<CUresult> status = CUDA_SUCCESS;
    std::atomic<int> count = 0;
  };
  static Calls calls;
  const auto note = [](CUstream stream, CUresult status, void*) {
    calls.stream = stream;
    calls.status = status;
    ++calls.count;
  };
  const Gpu gpu;
  CUstream stream = new_stream();
  gpu.crash(stream);
  EXPECT_OK(cuStreamAddCallback(stream, note, nullptr, 0));
  EXPECT_RESULT(cuStreamSynchronize(stream), illegal_address);
  expect_recoveries(1);
  EXPECT_EQ(calls.count, 1);
  // Retiring the old instance is the last chance for a second call.
  settle_background_work();
  gpu.expect_working();
  EXPECT_EQ(calls.count, 1);
  EXPECT_EQ(calls.stream, stream);
  EXPECT_RESULT(calls.status, illegal_address);
}

}  // namespace
}  // namespace scenario
