// Graphs that outlive a fault, however they were made.

#include <cublas_v2.h>

#include <atomic>
#include <chrono>
#include <thread>

#include "kernels/graphs.hpp"
#include "objects.hpp"
#include "vectors.hpp"

namespace {

void launch(cudaGraphExec_t executable) { OK(cudaGraphLaunch(executable, nullptr)); }

void destroy(cudaGraphExec_t executable, cudaGraph_t graph) {
  OK(cudaGraphExecDestroy(executable));
  OK(cudaGraphDestroy(graph));
}

/// The parameters of a node that launches `add`.
class Addition {
 public:
  Addition(int* data, int amount) : data_(data), amount_(amount) {}

  const cudaKernelNodeParams* parameters() {
    arguments_[0] = &data_;
    arguments_[1] = &amount_;
    parameters_ = {reinterpret_cast<void*>(add), dim3(1), dim3(count), 0, arguments_, nullptr};
    return &parameters_;
  }

 private:
  int* data_;
  int amount_;
  void* arguments_[2]{};
  cudaKernelNodeParams parameters_{};
};

cudaGraphNode_t append_addition(cudaGraph_t graph, cudaGraphNode_t after, int* data, int amount) {
  cudaGraphNode_t node;
  OK(cudaGraphAddKernelNode(&node, graph, after ? &after : nullptr, after ? 1 : 0,
                            Addition(data, amount).parameters()));
  return node;
}

cudaGraph_t empty_graph() {
  cudaGraph_t graph;
  OK(cudaGraphCreate(&graph, 0));
  return graph;
}

TEST(Graphs, captured) {
  int* data = device_ramp(0);
  int* amounts = device_ramp(1000);
  struct Log {
    int* pinned;
    std::vector<int> firsts;
  } log{pinned_ramp(0), {}};
  const cudaHostFn_t note_first = [](void* given) {
    auto* into = static_cast<Log*>(given);
    into->firsts.push_back(into->pinned[0]);
  };
  const cudaStream_t trunk = independent_stream(), branch = independent_stream();
  cudaEvent_t forked, joined;
  for (cudaEvent_t* event : {&forked, &joined}) OK(cudaEventCreateWithFlags(event, cudaEventDisableTiming));
  const cudaGraph_t graph = capture(trunk, [&] {
    OK(cudaMemsetAsync(amounts, 0, bytes, trunk));
    OK(cudaEventRecord(forked, trunk));
    OK(cudaStreamWaitEvent(branch, forked));
    configured(add, 1, count, 0, branch)(amounts, 2);
    configured(add, 1, count, 0, trunk)(data, 1);
    OK(cudaEventRecord(joined, branch));
    OK(cudaStreamWaitEvent(trunk, joined));
    configured(add_each, 1, count, 0, trunk)(data, amounts);
    OK(cudaMemcpyAsync(log.pinned, data, bytes, cudaMemcpyDeviceToHost, trunk));
    OK(cudaLaunchHostFunc(trunk, note_first, &log));
  });
  const cudaGraphExec_t executable = instantiate(graph);
  launch(executable);

  disturb();
  const cudaGraphExec_t later = instantiate(graph);
  launch(executable);
  launch(later);
  expect_ramps({{data, 9}, {log.pinned, 9}});
  EXPECT_EQ(log.firsts.size(), 3U);
  for (int i = 0; i < 3; ++i) EXPECT_EQ(log.firsts[i], 3 * (i + 1));
  OK(cudaGraphExecDestroy(later));
  destroy(executable, graph);
}

TEST(Graphs, built) {
  int* data = device_ramp(0);
  int* copy = device_ramp(0);
  const cudaGraph_t graph = empty_graph(), original_child = empty_graph();
  append_addition(original_child, nullptr, data, 10);
  const cudaGraphNode_t added = append_addition(graph, nullptr, data, 1);
  cudaGraphNode_t nested, copied, inner;
  OK(cudaGraphAddChildGraphNode(&nested, graph, &added, 1, original_child));
  OK(cudaGraphDestroy(original_child));
  OK(cudaGraphAddMemcpyNode1D(&copied, graph, &nested, 1, copy, data, bytes, cudaMemcpyDeviceToDevice));
  cudaGraph_t child;
  size_t found = 1;
  OK(cudaGraphChildGraphNodeGetGraph(nested, &child));
  OK(cudaGraphGetNodes(child, &inner, &found));
  const cudaGraphExec_t executable = instantiate(graph);
  launch(executable);

  disturb();
  cudaKernelNodeParams stored{};
  OK(cudaGraphKernelNodeGetParams(added, &stored));
  EXPECT_EQ(stored.func, reinterpret_cast<void*>(add));
  EXPECT_EQ(*static_cast<int*>(stored.kernelParams[1]), 1);
  cudaGraphNode_t before = nullptr;
  OK(cudaGraphNodeGetDependencies(copied, &before, nullptr, &found));
  EXPECT_EQ(before, nested) << "the copy's dependency";

  // These change the graph, but not the executable that was made from it.
  OK(cudaGraphKernelNodeSetParams(added, Addition(data, 100).parameters()));
  OK(cudaGraphKernelNodeSetParams(inner, Addition(data, 1000).parameters()));
  append_addition(graph, copied, copy, 5);
  const cudaGraphExec_t changed = instantiate(graph);
  launch(executable);
  launch(changed);
  expect_ramps({{data, 1122}, {copy, 1127}});
  OK(cudaGraphExecDestroy(changed));
  destroy(executable, graph);
}

TEST(Graphs, updated) {
  int* data = device_ramp(0);
  cudaGraphNode_t nodes[3]{};
  const auto chain = [&](int amount, cudaGraphNode_t* kept) {
    const cudaGraph_t graph = empty_graph();
    cudaGraphNode_t last = nullptr;
    for (int i = 0; i < 3; ++i) {
      last = append_addition(graph, last, data, amount);
      if (kept != nullptr) kept[i] = last;
    }
    return graph;
  };
  const cudaGraph_t graph = chain(1, nodes);
  const cudaGraphExec_t executable = instantiate(graph);
  const auto update_all = [&](int amount) {
    const cudaGraph_t other = chain(amount, nullptr);
    cudaGraphExecUpdateResultInfo outcome{};
    OK(cudaGraphExecUpdate(executable, other, &outcome));
    OK(cudaGraphDestroy(other));
  };
  update_all(10);
  OK(cudaGraphExecKernelNodeSetParams(executable, nodes[0], Addition(data, 100).parameters()));
  OK(cudaGraphNodeSetEnabled(executable, nodes[1], 0));
  launch(executable);

  disturb();
  unsigned enabled = 1;
  OK(cudaGraphNodeGetEnabled(executable, nodes[1], &enabled));
  EXPECT_EQ(enabled, 0U);
  launch(executable);
  expect_ramp(data, 2 * (100 + 10));
  OK(cudaGraphNodeSetEnabled(executable, nodes[1], 1));
  update_all(1000);
  OK(cudaGraphExecKernelNodeSetParams(executable, nodes[1], Addition(data, 20'000).parameters()));
  OK(cudaGraphNodeSetEnabled(executable, nodes[2], 0));
  launch(executable);
  expect_ramp(data, 220 + 1000 + 20'000);
  destroy(executable, graph);
}

TEST(Graphs, from_destroyed) {
  int* data = device_ramp(0);
  const cudaGraph_t graph = capture_additions(data);
  const cudaGraphExec_t used = instantiate(graph), unused = instantiate(graph);
  destroy(instantiate(graph), graph);
  launch(used);

  disturb();
  launch(used);
  launch(unused);
  expect_ramp(data, 9);
  OK(cudaGraphExecDestroy(used));
  OK(cudaGraphExecDestroy(unused));
}

template <bool gives_workspace>
void cublas() {
  constexpr int side = 128;
  constexpr size_t workspace_size = 32 << 20;
  const float one = 1;
  const float* ones = device_floats(side * side, 1);
  float* sum = device_floats(side * side, 0);
  cudaStream_t stream;
  cublasHandle_t handle;
  OK(cudaStreamCreate(&stream));
  OK(cublasCreate(&handle));
  OK(cublasSetStream(handle, stream));  // First, since it resets the workspace.
  // With none, cuBLAS allocates its own in the capture.
  if (gives_workspace) {
    OK(cublasSetWorkspace(handle, workspace(workspace_size), workspace_size));
  }
  const auto add_product = [&] {
    OK(cublasSgemm(handle, CUBLAS_OP_N, CUBLAS_OP_N, side, side, side, &one, ones, side, ones, side, &one,
                   sum, side));
  };
  add_product();  // Whatever cuBLAS sets up on first use stays out of the capture.
  const cudaGraph_t graph = capture(stream, add_product);
  const cudaGraphExec_t executable = instantiate(graph);
  launch(executable);

  disturb();
  launch(executable);
  expect_all(sum, side * side, 3 * side);
  destroy(executable, graph);
  OK(cublasDestroy(handle));
}

TEST(Graphs, cublas) { cublas<true>(); }
TEST(Graphs, cublas_own_workspace) { cublas<false>(); }

TEST(Graphs, solver) {
  int* data = device_ramp(0);
  const cudaStream_t stream = independent_stream();
  const auto solving = [&](int period) {
    const cudaGraph_t graph = empty_graph();
    cudaGraphConditionalHandle loop;
    OK(cudaGraphConditionalHandleCreate(&loop, graph, 1, cudaGraphCondAssignDefault));
    cudaGraphNodeParams parameters{};
    parameters.type = cudaGraphNodeTypeConditional;
    parameters.conditional.handle = loop;
    parameters.conditional.type = cudaGraphCondTypeWhile;
    parameters.conditional.size = 1;
    cudaGraphNode_t node;
    OK(cudaGraphAddNode(&node, graph, nullptr, nullptr, 0, &parameters));
    OK(cudaStreamBeginCaptureToGraph(stream, parameters.conditional.phGraph_out[0], nullptr, nullptr, 0,
                                     cudaStreamCaptureModeGlobal));
    configured(step, 1, count, 0, stream)(data, period, loop);
    OK(cudaStreamEndCapture(stream, nullptr));
    return graph;
  };
  const cudaGraph_t by_fives = solving(5), by_hundreds = solving(100);
  const cudaGraphExec_t executable = instantiate(by_fives);
  OK(cudaGraphDestroy(by_fives));
  launch(executable);

  disturb();
  launch(executable);
  expect_ramp(data, 10);
  cudaGraphExecUpdateResultInfo outcome{};
  OK(cudaGraphExecUpdate(executable, by_hundreds, &outcome));
  launch(executable);
  expect_ramp(data, 100);
  launch(executable);
  expect_ramp(data, 200);
  destroy(executable, by_hundreds);
}

TEST(Graphs, temporary) {
  int* data = device_ramp(0);
  int* kept = nullptr;
  const cudaStream_t stream = independent_stream();
  const cudaGraph_t graph = capture(stream, [&] {
    for (int i = 0; i < 3; ++i) {
      int* scratch = nullptr;
      OK(cudaMallocAsync(&scratch, bytes, stream));
      OK(cudaMemcpyAsync(scratch, data, bytes, cudaMemcpyDeviceToDevice, stream));
      configured(add, 1, count, 0, stream)(scratch, 1);
      configured(copy_ramp, 1, count, 0, stream)(scratch, data);
      OK(cudaFreeAsync(scratch, stream));
    }
    OK(cudaMallocAsync(&kept, bytes, stream));
    configured(copy_ramp, 1, count, 0, stream)(data, kept);
  });
  cudaGraphExec_t executable;
  OK(cudaGraphInstantiate(&executable, graph, cudaGraphInstantiateFlagAutoFreeOnLaunch));
  launch(executable);

  disturb();
  expect_ramp(kept, 3);
  launch(executable);
  destroy(executable, graph);
  expect_ramps({{data, 6}, {kept, 6}});
  OK(cudaFree(kept));
}

TEST(Graphs, user_object) {
  static std::atomic<int> ends = 0;
  int* data = device_ramp(0);
  const cudaGraph_t graph = capture_additions(data);
  cudaUserObject_t object;
  const cudaHostFn_t note_end = [](void*) { ++ends; };
  OK(cudaUserObjectCreate(&object, &ends, note_end, 1, cudaUserObjectNoDestructorSync));
  OK(cudaGraphRetainUserObject(graph, object, 1, cudaGraphUserObjectMove));
  const cudaGraphExec_t executable = instantiate(graph);
  OK(cudaGraphDestroy(graph));
  launch(executable);

  disturb();
  launch(executable);
  expect_ramp(data, 6);
  EXPECT_EQ(ends.load(), 0);
  OK(cudaGraphExecDestroy(executable));
  for (int tries = 0; tries < 1000 && ends == 0; ++tries)
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  EXPECT_EQ(ends.load(), 1);
}

TEST(Graphs, shown_arguments) {
  int* data = device_ramp(0);
  const cudaGraph_t graph = empty_graph();
  const cudaGraphNode_t node = append_addition(graph, nullptr, data, 10);
  fault();  // The first instance is never unloaded.
  cudaKernelNodeParams shown{};
  OK(cudaGraphKernelNodeGetParams(node, &shown));
  for (int i = 0; i < 3; ++i) fault();

  EXPECT_EQ(*static_cast<int**>(shown.kernelParams[0]), data);
  EXPECT_EQ(*static_cast<int*>(shown.kernelParams[1]), 10);
  cudaGraphNode_t again;
  OK(cudaGraphAddKernelNode(&again, graph, &node, 1, &shown));
  const cudaGraphExec_t executable = instantiate(graph);
  launch(executable);
  expect_ramp(data, 20);
  destroy(executable, graph);
}

TEST(Graphs, launch_attributes) {
  int has_clusters = 0;
  OK(cudaDeviceGetAttribute(&has_clusters, cudaDevAttrClusterLaunch, 0));
  int* data = device_ramp(0);
  cudaLaunchAttribute cooperative{}, clustered{};
  cooperative.id = cudaLaunchAttributeCooperative;
  cooperative.val.cooperative = 1;
  clustered.id = cudaLaunchAttributeClusterDimension;
  clustered.val.clusterDim = {4, 1, 1};
  const cudaStream_t stream = independent_stream();
  const cudaGraph_t graph = capture(stream, [&] {
    const cudaLaunchConfig_t together{dim3(1), dim3(count), 0, stream, &cooperative, 1};
    const cudaLaunchConfig_t cluster{dim3(4), dim3(count), 0, stream, &clustered, has_clusters ? 1U : 0U};
    OK(cudaLaunchKernelEx(&together, add, data, 10));
    OK(cudaLaunchKernelEx(&cluster, add_cluster_size, data));
  });
  const cudaGraphExec_t executable = instantiate(graph);
  launch(executable);

  disturb();
  cudaGraphNode_t root;
  size_t found = 1;
  cudaKernelNodeAttrValue value{};
  OK(cudaGraphGetRootNodes(graph, &root, &found));
  OK(cudaGraphKernelNodeGetAttribute(root, cudaLaunchAttributeCooperative, &value));
  EXPECT_EQ(value.cooperative, 1);
  launch(executable);
  expect_ramp(data, 2 * (10 + (has_clusters ? 4 : 1)));
  destroy(executable, graph);
}

TEST(Graphs, open_capture) {
  int* data = device_ramp(0);
  const cudaStream_t capturing = independent_stream(), faulting = independent_stream();
  OK(cudaDeviceSynchronize());
  // The other modes forbid this thread to wait for any stream.
  OK(cudaStreamBeginCapture(capturing, cudaStreamCaptureModeRelaxed));
  configured(add, 1, count, 0, capturing)(data, 100);
  configured(store_at, 1, 1, 0, faulting)(nowhere);
  EXPECT_EQ(cudaStreamSynchronize(faulting), cudaErrorIllegalAddress);

  configured(add, 1, count, 0, capturing)(data, 1000);  // It may fail or be dropped, but must not run.
  cudaGraph_t graph = nullptr;
  EXPECT_EQ(cudaStreamEndCapture(capturing, &graph), cudaErrorStreamCaptureInvalidated);
  EXPECT_EQ(graph, nullptr);
  cudaGetLastError();
  OK(cudaStreamSynchronize(capturing));
  expect_ramp(data, 0);

  graph = capture(capturing, [&] { configured(add, 1, count, 0, capturing)(data, 1); });
  const cudaGraphExec_t executable = instantiate(graph);
  launch(executable);
  expect_ramp(data, 1);
  destroy(executable, graph);
}

}  // namespace
