// What a program gives its graphs to keep alive.

#include <atomic>
#include <deque>

#include "graphs.hpp"

namespace scenario {
namespace {

/// A user object, of which the program has one reference.
class Owned {
 public:
  Owned() {
    // The driver may run a destructor as late as the process's exit.
    static auto* const counts = new std::deque<std::atomic<int>>();
    ends_ = &counts->emplace_back(0);
    const auto note_end = [](void* ends) { ++*static_cast<std::atomic<int>*>(ends); };
    EXPECT_OK(cuUserObjectCreate(&handle, ends_, note_end, 1, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC));
  }

  void move_to(CUgraph graph) const {
    EXPECT_OK(cuGraphRetainUserObject(graph, handle, 1, CU_GRAPH_USER_OBJECT_MOVE));
  }
  int ends() const { return *ends_; }

  /// The driver may notice only in some later call that it is done with an object.
  void expect_end() const {
    EXPECT_TRUE(eventually([&] { return cuStreamQuery(nullptr), ends() != 0; }));
    EXPECT_EQ(ends(), 1);
  }

  CUuserObject handle = nullptr;

 private:
  std::atomic<int>* ends_;
};

CUgraph graph_adding(const Gpu& gpu, CUdeviceptr word, const Owned& owned) {
  CUgraph graph = new_graph();
  WordKernel(gpu.kernel("add"), word, 1).add_to(graph);
  owned.move_to(graph);
  return graph;
}

TEST_P(Carried, UserObjectsOfTheProgramAGraphAndAnExecutable) {
  const CUdeviceptr word = new_word();
  const Owned of_program;
  const Owned of_graph;
  const Owned of_executable;
  CUgraph graph = graph_adding(*gpu, word, of_graph);
  CUgraph source = graph_adding(*gpu, word, of_executable);
  EXPECT_OK(cuGraphRetainUserObject(graph, of_program.handle, 2, 0));
  CUgraphExec executable = instantiate(source);
  EXPECT_OK(cuGraphDestroy(source));
  for (unsigned round = 1; round <= 3; ++round) {
    disturb();
    EXPECT_EQ(result_of(executable, word), round);
  }
  EXPECT_OK(cuUserObjectRetain(of_program.handle, 1));
  EXPECT_OK(cuGraphReleaseUserObject(graph, of_program.handle, 2));
  EXPECT_EQ(of_program.ends() + of_graph.ends() + of_executable.ends(), 0);
  EXPECT_OK(cuUserObjectRelease(of_program.handle, 2));
  of_program.expect_end();
  EXPECT_OK(cuGraphDestroy(graph));
  of_graph.expect_end();
  EXPECT_EQ(of_executable.ends(), 0);
  EXPECT_OK(cuGraphExecDestroy(executable));
  of_executable.expect_end();
  disturb();
  EXPECT_EQ(of_program.ends() + of_graph.ends() + of_executable.ends(), 3);
}

TEST_P(Carried, UserObjectsOfACloneAndOfChildGraphs) {
  const CUdeviceptr word = new_word();
  const Owned cloned;
  const Owned of_child;
  const Owned given_in_place;
  CUgraph original = graph_adding(*gpu, word, cloned);
  CUgraph child = graph_adding(*gpu, word, of_child);
  CUgraph parent = new_graph();
  CUgraph clone = nullptr;
  CUgraph embedded = nullptr;
  std::array<CUgraphNode, 2> holders{};
  EXPECT_OK(cuGraphClone(&clone, original));
  EXPECT_OK(cuGraphAddChildGraphNode(&holders[0], parent, nullptr, 0, child));
  EXPECT_OK(cuGraphAddChildGraphNode(&holders[1], parent, nullptr, 0, new_graph()));
  EXPECT_OK(cuGraphChildGraphNodeGetGraph(holders[1], &embedded));
  given_in_place.move_to(embedded);
  EXPECT_OK(cuGraphDestroy(original));
  EXPECT_OK(cuGraphDestroy(child));
  disturb();
  disturb();
  EXPECT_EQ(cloned.ends() + of_child.ends() + given_in_place.ends(), 0);
  EXPECT_OK(cuGraphDestroy(clone));
  cloned.expect_end();
  EXPECT_OK(cuGraphDestroyNode(holders[0]));
  of_child.expect_end();
  EXPECT_OK(cuGraphDestroy(parent));
  given_in_place.expect_end();
}

TEST_P(Carried, UserObjectsThatAnUpdateReplaces) {
  const CUdeviceptr word = new_word();
  const Owned earlier;
  const Owned later;
  const std::array graphs{graph_adding(*gpu, word, earlier), graph_adding(*gpu, word, later)};
  CUgraphExec executable = instantiate(graphs[0]);
  update(executable, graphs[1]);
  for (CUgraph each : graphs) EXPECT_OK(cuGraphDestroy(each));
  earlier.expect_end();
  disturb();
  EXPECT_EQ(result_of(executable, word), 1U);
  EXPECT_EQ(later.ends(), 0);
  EXPECT_OK(cuGraphExecDestroy(executable));
  later.expect_end();
}

TEST(PlainUserObject, LastsUntilALaunchHasFinished) {
  struct Look {
    const Owned* owned;
    std::atomic<int> ends = -1;
  };
  const Gpu gpu;
  const Owned owned;
  Look look{&owned};
  CUstream stream = new_stream();
  CUgraph graph = capture(stream, [&] {
    EXPECT_OK(gpu.run("spin", stream, int64_t{300'000'000}));
    const auto take_look = [](void* given) {
      static_cast<Look*>(given)->ends = static_cast<Look*>(given)->owned->ends();
    };
    EXPECT_OK(cuLaunchHostFunc(stream, take_look, &look));
  });
  owned.move_to(graph);
  CUgraphExec executable = instantiate(graph);
  EXPECT_OK(cuGraphLaunch(executable, stream));
  EXPECT_OK(cuGraphDestroy(graph));
  EXPECT_OK(cuGraphExecDestroy(executable));
  EXPECT_OK(cuStreamSynchronize(stream));
  EXPECT_EQ(look.ends, 0);
  owned.expect_end();
}

TEST(UserObject, OfALaunchThatWasLostEndsOnce) {
  const Gpu gpu;
  const Owned owned;
  CUgraph graph = graph_adding(gpu, nowhere, owned);
  CUgraphExec executable = instantiate(graph);
  EXPECT_OK(cuGraphLaunch(executable, nullptr));
  EXPECT_OK(cuGraphDestroy(graph));
  EXPECT_OK(cuGraphExecDestroy(executable));
  EXPECT_RESULT(cuCtxSynchronize(), illegal_address);
  expect_recoveries(1);
  owned.expect_end();
}

TEST(UserObjectOnSim, EndsBeforeTheCallReturnsAndMayWaitForAnotherThreadsRecovery) {
  const Gpu gpu;
  Worker other(gpu.context);
  std::function<void()> at_end = [&] { other.run([&] { gpu.fault(); }); };
  CUuserObject object = nullptr;
  const auto call = [](void* given) { (*static_cast<std::function<void()>*>(given))(); };
  EXPECT_OK(cuUserObjectCreate(&object, &at_end, call, 1, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC));
  CUgraph graph = new_graph();
  EXPECT_RESULT(cuGraphReleaseUserObject(graph, object, 1), invalid_value);
  EXPECT_RESULT(cuUserObjectRelease(object, 2), invalid_value);
  EXPECT_OK(cuGraphRetainUserObject(graph, object, 1, CU_GRAPH_USER_OBJECT_MOVE));
  EXPECT_OK(cuGraphDestroy(graph));
  expect_recoveries(1);
}

}  // namespace
}  // namespace scenario
