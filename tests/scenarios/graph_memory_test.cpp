// Graphs with nodes that allocate and free.

#include "graphs.hpp"

namespace scenario {
namespace {

CUdeviceptr allocate_on(CUstream stream, size_t size = sizeof(unsigned)) {
  CUdeviceptr made = 0;
  EXPECT_OK(cuMemAllocAsync(&made, size, stream));
  return made;
}

/// Captures a graph that brings `value` to `word` through a temporary.
CUgraph through_temporary(const Gpu& gpu, CUstream stream, CUdeviceptr word, unsigned value,
                          size_t size = sizeof(unsigned)) {
  return capture(stream, [&] {
    const CUdeviceptr temporary = allocate_on(stream, size);
    EXPECT_OK(cuMemsetD32Async(temporary, value - 1, 1, stream));
    EXPECT_OK(gpu.run("add", stream, temporary, 1U, 1U));
    EXPECT_OK(cuMemcpyDtoDAsync(word, temporary, sizeof value, stream));
    EXPECT_OK(cuMemFreeAsync(temporary, stream));
  });
}

/// Captures a graph that leaves `kept` allocated, with 7 in it.
CUgraph leaving_allocated(const Gpu& gpu, CUstream stream, CUdeviceptr& kept) {
  return capture(stream, [&] {
    kept = allocate_on(stream);
    EXPECT_OK(gpu.run("fill", stream, kept, 1U, 7U));
  });
}

CUDA_MEM_ALLOC_NODE_PARAMS request_for(size_t size) {
  CUDA_MEM_ALLOC_NODE_PARAMS request{};
  request.poolProps.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
  request.poolProps.location = {CU_MEM_LOCATION_TYPE_DEVICE, 0};
  request.bytesize = size;
  return request;
}

cuuint64_t graph_memory(CUgraphMem_attribute attribute = CU_GRAPH_MEM_ATTR_USED_MEM_CURRENT) {
  cuuint64_t bytes = 0;
  EXPECT_OK(cuDeviceGetGraphMemAttribute(0, attribute, &bytes));
  return bytes;
}

TEST_P(Carried, GraphMemoryOfACapturedTemporary) {
  const CUdeviceptr word = new_word();
  CUstream stream = new_stream();
  CUgraph graph = through_temporary(*gpu, stream, word, 5);
  CUgraph doomed = through_temporary(*gpu, stream, word, 6);
  CUgraphExec orphan = instantiate(doomed);
  EXPECT_OK(cuGraphDestroy(doomed));
  for (int round = 0; round < 2; ++round) {
    disturb();
    CUgraphExec executable = instantiate(graph);
    EXPECT_EQ(result_of(executable, word), 5U);
    EXPECT_EQ(result_of(orphan, word), 6U);
    EXPECT_OK(cuGraphExecDestroy(executable));
  }
}

// Plain CUDA refuses such an update.
TEST(GraphMemory, AnUpdateMayBringOtherAllocations) {
  const Gpu gpu;
  const CUdeviceptr word = new_word();
  CUstream stream = new_stream();
  CUgraph graph = through_temporary(gpu, stream, word, 5);
  CUgraphExec executable = instantiate(graph);
  for (const unsigned value : {6U, 7U}) {
    CUgraph next = through_temporary(gpu, stream, word, value);
    update(executable, next);
    EXPECT_OK(cuGraphDestroy(std::exchange(graph, next)));
    gpu.fault();
    EXPECT_EQ(result_of(executable, word), value);
  }
}

TEST_P(Carried, GraphMemoryInNodesAddedByHand) {
  const CUdeviceptr word = new_word();
  CUgraph graph = new_graph();
  CUDA_MEM_ALLOC_NODE_PARAMS request = request_for(100);
  CUgraphNode allocates = nullptr;
  CUgraphNode frees = nullptr;
  EXPECT_OK(cuGraphAddMemAllocNode(&allocates, graph, nullptr, 0, &request));
  CUgraphNode fills = WordKernel(gpu->kernel("fill"), request.dptr, 3).add_to(graph, {allocates});
  disturb();

  CUgraphNodeParams copy{};
  copy.type = CU_GRAPH_NODE_TYPE_MEMCPY;
  copy.memcpy.copyCtx = gpu->context;
  CUDA_MEMCPY3D& shape = copy.memcpy.copyParams;
  shape.srcMemoryType = shape.dstMemoryType = CU_MEMORYTYPE_DEVICE;
  shape.srcDevice = request.dptr;
  shape.dstDevice = word;
  shape.WidthInBytes = sizeof(unsigned);
  shape.Height = shape.Depth = 1;
  CUgraphNode copies = nullptr;
  EXPECT_OK(cuGraphAddNode(&copies, graph, &fills, nullptr, 1, &copy));
  EXPECT_OK(cuGraphAddMemFreeNode(&frees, graph, &copies, 1, request.dptr));
  disturb();

  CUDA_MEM_ALLOC_NODE_PARAMS shown{};
  CUdeviceptr freed = 0;
  EXPECT_EQ(type_of(allocates), CU_GRAPH_NODE_TYPE_MEM_ALLOC);
  EXPECT_EQ(type_of(frees), CU_GRAPH_NODE_TYPE_MEM_FREE);
  EXPECT_OK(cuGraphMemAllocNodeGetParams(allocates, &shown));
  EXPECT_OK(cuGraphMemFreeNodeGetParams(frees, &freed));
  EXPECT_EQ(shown.dptr, request.dptr);
  EXPECT_EQ(shown.bytesize, 100U);
  EXPECT_EQ(freed, request.dptr);
  EXPECT_EQ(result_of(instantiate(graph), word), 3U);
}

TEST_P(Carried, GraphMemoryThatOutlivesItsGraph) {
  CUdeviceptr kept = 0;
  CUgraph graph = leaving_allocated(*gpu, new_stream(), kept);
  CUgraphExec executable = instantiate(graph);
  EXPECT_OK(cuGraphLaunch(executable, nullptr));
  disturb();
  EXPECT_RESULT(cuGraphLaunch(executable, nullptr), invalid_value);
  EXPECT_OK(cuGraphExecDestroy(executable));
  EXPECT_OK(cuGraphDestroy(graph));
  disturb();
  EXPECT_OK(gpu->run("add", nullptr, kept, 1U, 1U));
  EXPECT_EQ(read_word(kept), 8U);
  EXPECT_OK(cuMemFree(kept));
}

TEST_P(Carried, GraphMemoryThatAnotherGraphFrees) {
  const CUdeviceptr word = new_word();
  CUstream stream = new_stream();
  CUdeviceptr kept = 0;
  CUgraphExec producer = instantiate(leaving_allocated(*gpu, stream, kept));
  CUgraphExec consumer = instantiate(capture(stream, [&] {
    EXPECT_OK(gpu->run("add", stream, kept, 1U, 1U));
    EXPECT_OK(cuMemcpyDtoDAsync(word, kept, sizeof(unsigned), stream));
    EXPECT_OK(cuMemFreeAsync(kept, stream));
  }));
  for (int round = 0; round < 2; ++round) {
    EXPECT_OK(cuGraphLaunch(producer, nullptr));
    disturb();
    EXPECT_EQ(result_of(consumer, word), 8U);
  }
}

#if CUDA_VERSION >= 12090
TEST_P(Carried, GraphMemoryOfAChildThatWasMoved) {
  const CUdeviceptr word = new_word();
  CUgraph parent = new_graph();
  CUgraphNodeParams parameters{};
  parameters.type = CU_GRAPH_NODE_TYPE_GRAPH;
  parameters.graph = {through_temporary(*gpu, new_stream(), word, 5), CU_GRAPH_CHILD_GRAPH_OWNERSHIP_MOVE};
  CUgraphNode holder = nullptr;
  EXPECT_OK(cuGraphAddNode(&holder, parent, nullptr, nullptr, 0, &parameters));
  CUgraphExec executable = instantiate(parent);
  disturb();
  EXPECT_EQ(nodes_of(parameters.graph.graph).size(), 5U);
  EXPECT_OK(cuGraphDestroy(parent));
  disturb();
  EXPECT_EQ(result_of(executable, word), 5U);
}
#endif

TEST(PlainGraphMemory, IsAllocatedFromALaunchUntilItIsFreed) {
  const Gpu gpu;
  CUdeviceptr kept = 0;
  CUgraph graph = leaving_allocated(gpu, new_stream(), kept);
  CUgraphExec executable = instantiate(graph);
  EXPECT_RESULT(cuMemFree(kept), invalid_value);
  EXPECT_EQ(result_of(executable, kept), 7U);
  size_t size = 0;
  CUcontext owner = gpu.context;
  EXPECT_OK(cuPointerGetAttribute(&size, CU_POINTER_ATTRIBUTE_RANGE_SIZE, kept));
  EXPECT_OK(cuPointerGetAttribute(&owner, CU_POINTER_ATTRIBUTE_CONTEXT, kept));
  EXPECT_EQ(size, sizeof(unsigned));
  EXPECT_EQ(owner, nullptr);
  EXPECT_GE(graph_memory(), size);
  EXPECT_RESULT(cuGraphLaunch(executable, nullptr), invalid_value);
  EXPECT_OK(cuMemFreeAsync(kept, nullptr));
  EXPECT_EQ(result_of(executable, kept), 7U);
  EXPECT_OK(cuMemFree(kept));
  EXPECT_RESULT(cuMemFree(kept), invalid_value);

  EXPECT_OK(cuGraphExecDestroy(executable));
  EXPECT_OK(cuGraphInstantiate(&executable, graph, CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH));
  EXPECT_OK(cuGraphLaunch(executable, nullptr));
  EXPECT_EQ(result_of(executable, kept), 7U);
  EXPECT_OK(cuMemFree(kept));
}

TEST(PlainGraphMemory, KeepsItsGraphFromBeingClonedOrInstantiatedTwice) {
  const Gpu gpu;
  CUgraph graph = through_temporary(gpu, new_stream(), new_word(), 1);
  instantiate(graph);
  CUgraph clone = nullptr;
  CUgraphExec second = nullptr;
  EXPECT_RESULT(cuGraphClone(&clone, graph), CUDA_ERROR_NOT_SUPPORTED);
  EXPECT_RESULT(cuGraphInstantiate(&second, graph, 0), CUDA_ERROR_NOT_SUPPORTED);
}

TEST(PlainGraphMemory, KeepsItsGraphFromLosingANodeOrBeingAChild) {
  const Gpu gpu;
  CUgraph graph = through_temporary(gpu, new_stream(), new_word(), 1);
  CUgraphNode holder = nullptr;
  EXPECT_RESULT(cuGraphDestroyNode(nodes_of(graph)[2]), CUDA_ERROR_NOT_SUPPORTED);
  EXPECT_RESULT(cuGraphAddChildGraphNode(&holder, new_graph(), nullptr, 0, graph), CUDA_ERROR_NOT_SUPPORTED);
}

TEST(GraphMemory, IsReusedOnlyBehindItsFree) {
  const Gpu gpu;
  CUstream stream = new_stream();
  CUstream branch = new_stream();
  CUevent event = new_event(CU_EVENT_DISABLE_TIMING);
  capture(stream, [&] {
    const CUdeviceptr whole = allocate_on(stream, 4 * page);
    order(stream, branch, event);
    EXPECT_OK(cuMemFreeAsync(whole, stream));
    const CUdeviceptr beside = allocate_on(branch, 5 * page / 4);
    EXPECT_TRUE(beside < whole || beside >= whole + 4 * page);
    EXPECT_OK(cuMemFreeAsync(beside, branch));

    const CUdeviceptr low = allocate_on(stream, page);
    const CUdeviceptr high = allocate_on(stream, 2 * page);
    EXPECT_EQ(low, whole);
    EXPECT_EQ(high, whole + page);
    EXPECT_OK(cuMemFreeAsync(low, stream));
    EXPECT_OK(cuMemFreeAsync(high, stream));
    EXPECT_RESULT(cuMemFreeAsync(high, stream), invalid_value);
    EXPECT_EQ(allocate_on(stream, 4 * page), whole);
    order(branch, stream, event);
    EXPECT_EQ(allocate_on(stream, page), beside);
  });
  EXPECT_EQ(graph_memory(), 4 * page + 5 * page / 4);
}

TEST(GraphMemory, CountsTowardsTheLimitAndIsGivenBack) {
  const Gpu gpu = gpu_with("UNSTICK_MEMORY_LIMIT", "64MiB");
  const CUdeviceptr word = new_word();
  CUstream stream = new_stream();
  for (unsigned round = 1; round <= 20; ++round) {
    CUgraph graph = through_temporary(gpu, stream, word, round, 4 * page);
    CUgraphExec executable = instantiate(graph);
    EXPECT_OK(cuGraphLaunch(executable, nullptr));
    EXPECT_OK(cuGraphDestroy(graph));
    CUdeviceptr large = 0;
    EXPECT_RESULT(cuMemAlloc(&large, 29 * page), CUDA_ERROR_OUT_OF_MEMORY);
    EXPECT_OK(cuGraphExecDestroy(executable));
    EXPECT_EQ(read_word(word), round);
    if (round % 8 == 0) gpu.fault();
  }
  EXPECT_TRUE(eventually([] { return graph_memory() == 0; }));
  EXPECT_OK(cuDeviceGraphMemTrim(0));
  EXPECT_EQ(graph_memory(CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT), 0U);
  EXPECT_GE(graph_memory(CU_GRAPH_MEM_ATTR_USED_MEM_HIGH), 4 * page);
  cuuint64_t zero = 0;
  EXPECT_OK(cuDeviceSetGraphMemAttribute(0, CU_GRAPH_MEM_ATTR_USED_MEM_HIGH, &zero));
  EXPECT_EQ(graph_memory(CU_GRAPH_MEM_ATTR_USED_MEM_HIGH), 0U);
}

TEST(GraphMemory, ForTemporariesOfGrowingSizeIsThatOfTheLargest) {
  const Gpu gpu;
  CUstream stream = new_stream();
  capture(stream, [&] {
    for (size_t pages = 1; pages <= 20; ++pages)
      EXPECT_OK(cuMemFreeAsync(allocate_on(stream, pages * page), stream));
  });
  EXPECT_EQ(graph_memory(), 20 * page);
  EXPECT_EQ(graph_memory(CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT), 32 * page);
}

TEST(GraphMemory, OfGraphsThatAreNeverDestroyedEndsWithTheirContext) {
  const Gpu gpu;
  instantiate(through_temporary(gpu, new_stream(), new_word(), 5, page));
  EXPECT_OK(cuDevicePrimaryCtxReset(0));
  const Gpu again;
  EXPECT_EQ(graph_memory(CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT), 0U);
}

TEST(GraphMemory, CannotBeOverrunByACopy) {
  const Gpu gpu;
  CUstream stream = new_stream();
  CUdeviceptr first = 0;
  CUdeviceptr second = 0;
  CUgraphExec executable = instantiate(capture(stream, [&] {
    first = allocate_on(stream, 512);
    second = allocate_on(stream, 512);
    EXPECT_OK(gpu.run("fill", stream, second, 1U, 7U));
  }));
  EXPECT_EQ(result_of(executable, second), 7U);
  const std::array<char, 1024> zeros{};
  EXPECT_RESULT(cuMemcpyHtoD(first, zeros.data(), zeros.size()), invalid_value);
  EXPECT_EQ(read_word(second), 7U);
}

TEST(GraphMemory, IsNotUsedByANewExecutableWhileADestroyedOneRuns) {
  const Gpu gpu;
  const CUdeviceptr word = new_word();
  CUstream stream = new_stream();
  CUstream other = new_stream();
  CUgraph graph = capture(stream, [&] {
    const CUdeviceptr temporary = allocate_on(stream);
    EXPECT_OK(cuMemcpyDtoDAsync(temporary, word, sizeof(unsigned), stream));
    EXPECT_OK(gpu.run("spin", stream, int64_t{100'000'000}));
    EXPECT_OK(gpu.run("add", stream, temporary, 1U, 1U));
    EXPECT_OK(gpu.run("copy_last", stream, word, temporary + sizeof(unsigned)));
    EXPECT_OK(cuMemFreeAsync(temporary, stream));
  });
  CUgraphExec first = instantiate(graph);
  EXPECT_OK(cuGraphLaunch(first, stream));
  EXPECT_OK(cuGraphExecDestroy(first));
  EXPECT_OK(cuGraphLaunch(instantiate(graph), other));
  EXPECT_OK(cuStreamSynchronize(other));
  EXPECT_OK(cuStreamQuery(stream));
  EXPECT_EQ(read_word(word), 2U);
}

TEST(PlainGraphMemoryOnSim, CanBeCopiedToAGpuThatHasNoAccessToIt) {
  const Gpu gpu;
  CUdeviceptr kept = 0;
  CUgraphExec executable = instantiate(leaving_allocated(gpu, new_stream(), kept));
  EXPECT_EQ(result_of(executable, kept), 7U);
  const Gpu other(1);
  const CUdeviceptr word = new_word();
  EXPECT_OK(cuCtxSetCurrent(gpu.context));
  EXPECT_OK(cuMemcpyDtoD(word, kept, sizeof(unsigned)));
  EXPECT_EQ(read_word(word), 7U);
}

TEST(PlainGraphMemory, LastsForWorkThatIsStillQueued) {
  const Gpu gpu;
  const CUdeviceptr word = new_word();
  const CUdeviceptr other = new_word();
  CUstream stream = new_stream();
  CUdeviceptr kept = 0;
  const std::array graphs{leaving_allocated(gpu, stream, kept),
                          through_temporary(gpu, stream, word, 5, page)};
  const std::array executables{instantiate(graphs[0]), instantiate(graphs[1])};
  EXPECT_OK(cuGraphLaunch(executables[0], stream));
  EXPECT_OK(gpu.run("spin", stream, int64_t{300'000'000}));
  EXPECT_OK(cuGraphLaunch(executables[1], stream));
  EXPECT_OK(cuMemcpyDtoDAsync(other, kept, sizeof(unsigned), stream));
  EXPECT_OK(cuMemFreeAsync(kept, stream));
  for (CUgraph each : graphs) EXPECT_OK(cuGraphDestroy(each));
  for (CUgraphExec each : executables) EXPECT_OK(cuGraphExecDestroy(each));
  EXPECT_OK(cuDeviceGraphMemTrim(0));
  EXPECT_OK(cuStreamSynchronize(stream));
  EXPECT_EQ(read_word(word), 5U);
  EXPECT_EQ(read_word(other), 7U);
  // CUDA doesn't say when the driver's own figure falls.
  if (is_under_unstick()) {
    EXPECT_TRUE(eventually([] { return graph_memory() == 0; }));
  }
}

TEST(GraphMemory, OfALaunchThatWasLostMayBeFreedOrAllocatedAgain) {
  const Gpu gpu;
  CUdeviceptr kept = 0;
  CUgraphExec executable = instantiate(leaving_allocated(gpu, new_stream(), kept));
  for (const bool frees : {true, false}) {
    gpu.crash();
    EXPECT_OK(cuGraphLaunch(executable, nullptr));
    EXPECT_RESULT(cuCtxSynchronize(), illegal_address);
    if (frees) EXPECT_OK(cuMemFree(kept));
    EXPECT_EQ(result_of(executable, kept), 7U);
    EXPECT_RESULT(cuGraphLaunch(executable, nullptr), invalid_value);
    EXPECT_OK(cuMemFree(kept));
  }
}

TEST(GraphMemory, OfACaptureThatAFaultSpoilsIsGivenBack) {
  const Gpu gpu;
  CUstream stream = new_stream();
  CUstream doomed = new_stream();
  EXPECT_OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_RELAXED));
  const CUdeviceptr before = allocate_on(stream);
  gpu.crash(doomed);
  EXPECT_RESULT(cuStreamSynchronize(doomed), illegal_address);
  const CUdeviceptr after = allocate_on(stream);
  EXPECT_OK(cuMemsetD32Async(after, 1, 1, stream));
  EXPECT_OK(cuMemFreeAsync(before, stream));
  CUgraph graph = nullptr;
  EXPECT_RESULT(cuStreamEndCapture(stream, &graph), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
  expect_recoveries(1);
  EXPECT_EQ(graph_memory(), 0U);
}

}  // namespace
}  // namespace scenario
