// Which events an executable graph records and waits for, once it has been updated or its nodes changed.

#include <set>
#include <utility>

#include "harness.hpp"

namespace scenario {
namespace {

/// Events are named by their places in `events`.
struct EventGraphs {
  struct Built {
    CUgraph graph = nullptr;
    std::vector<CUgraphNode> nodes;
  };

  Gpu gpu;
  CUstream stream = new_stream();
  std::vector<CUevent> events;

  EventGraphs() {
    while (events.size() < 8) events.push_back(new_event());
  }

  CUgraphNodeParams with_event(CUgraphNodeType type, size_t event) const {
    CUgraphNodeParams node{};
    node.type = type;
    node.eventRecord.event = events.at(event);
    return node;
  }
  CUgraphNodeParams record(size_t event) const { return with_event(CU_GRAPH_NODE_TYPE_EVENT_RECORD, event); }
  CUgraphNodeParams wait(size_t event) const { return with_event(CU_GRAPH_NODE_TYPE_WAIT_EVENT, event); }

  static CUgraphNodeParams child(const Built& inner) {
    CUgraphNodeParams node{};
    node.type = CU_GRAPH_NODE_TYPE_GRAPH;
    node.graph.graph = inner.graph;
    return node;
  }

  static Built side_by_side(std::vector<CUgraphNodeParams> nodes) {
    Built built;
    EXPECT_OK(cuGraphCreate(&built.graph, 0));
    for (CUgraphNodeParams& each : nodes)
      EXPECT_OK(cuGraphAddNode(&built.nodes.emplace_back(), built.graph, nullptr, nullptr, 0, &each));
    return built;
  }

  static void link(const Built& built, size_t from, size_t to) {
    EXPECT_OK(cuGraphAddDependencies(built.graph, &built.nodes.at(from), &built.nodes.at(to), nullptr, 1));
  }

  static Built chain(std::vector<CUgraphNodeParams> nodes) {
    Built built = side_by_side(std::move(nodes));
    for (size_t i = 1; i < built.nodes.size(); ++i) link(built, i - 1, i);
    return built;
  }

  static void update(CUgraphExec graph, const Built& from) {
    CUgraphExecUpdateResultInfo outcome{};
    EXPECT_OK(cuGraphExecUpdate(graph, from.graph, &outcome));
  }

  static void change(CUgraphExec graph, CUgraphNode node, CUgraphNodeParams parameters) {
    EXPECT_OK(cuGraphExecNodeSetParams(graph, node, &parameters));
  }

  /// The new one comes first, so that the driver can't give it the old one's handle.
  void destroy_and_renew(size_t event) {
    EXPECT_OK(cuEventDestroy(std::exchange(events.at(event), new_event())));
  }

  /// Those for which a wait by a thread that has been told nothing succeeds.
  std::set<size_t> unmarked() const {
    std::set<size_t> found;
    for (size_t i = 0; i < events.size(); ++i) {
      Worker(gpu.context).run([&] {
        if (cuEventSynchronize(events[i]) == CUDA_SUCCESS) found.insert(i);
      });
    }
    return found;
  }
};

/// The parameter says whether a fault comes between a graph's instantiation and its changes.
struct ChangedGraph : EventGraphs, testing::TestWithParam<bool> {
  CUgraphExec start_with(const Built& built) const {
    CUgraphExec graph = instantiate(built.graph);
    if (GetParam()) gpu.fault();
    return graph;
  }

  void run(CUgraphExec graph) const {
    EXPECT_OK(cuGraphLaunch(graph, stream));
    EXPECT_OK(cuStreamSynchronize(stream));
  }

  /// The driver gives a time only for an event that it has recorded.
  std::set<size_t> timed() const {
    std::set<size_t> found;
    for (size_t i = 0; i < events.size(); ++i) {
      float milliseconds = 0;
      if (cuEventElapsedTime(&milliseconds, events[i], events[i]) == CUDA_SUCCESS) found.insert(i);
    }
    return found;
  }

  void expect_records(CUgraphExec graph, const std::set<size_t>& expected) const {
    run(graph);
    EXPECT_EQ(timed(), expected);
    gpu.crash(stream);
    for (CUevent each : events) EXPECT_OK(cuEventRecord(each, stream));
    EXPECT_RESULT(cuStreamSynchronize(stream), illegal_address);
    run(graph);
    EXPECT_EQ(timed(), expected);
    EXPECT_EQ(unmarked(), expected);
  }
};

INSTANTIATE_TEST_SUITE_P(, ChangedGraph, testing::Bool(), [](const testing::TestParamInfo<bool>& each) {
  return each.param ? "rebuilt" : "original";
});

TEST_P(ChangedGraph, MarksEveryEventThatItMayRecordIfItsExitsCannotBePaired) {
  const Built first = side_by_side({record(0), record(1), record(2)});
  CUgraphExec graph = start_with(first);
  update(graph, side_by_side({record(3), record(4), record(5)}));
  change(graph, first.nodes[0], record(6));
  gpu.crash_now(stream);
  EXPECT_OK(cuGraphLaunch(graph, stream));
  EXPECT_RESULT(cuStreamSynchronize(stream), illegal_address);
  for (const size_t each : {3, 4, 5, 6}) EXPECT_FALSE(unmarked().contains(each)) << each;
  run(graph);
  EXPECT_FALSE(unmarked().contains(3));
}

TEST_P(ChangedGraph, PairsAnUpdatesNodesByTheirEdges) {
  const Built first = chain({record(0), record(1)});
  CUgraphExec graph = start_with(first);
  const Built backwards = side_by_side({record(2), record(3)});
  link(backwards, 1, 0);
  update(graph, backwards);
  change(graph, first.nodes[0], record(4));
  expect_records(graph, {2, 4});
}

TEST_P(ChangedGraph, ForgetsTheEventsOfAReplacedChild) {
  const Built first = chain({record(0), child(chain({record(1), child(chain({record(2)}))})), record(3)});
  CUgraphExec graph = start_with(first);
  change(graph, first.nodes[1], child(chain({record(4), child(chain({record(5)}))})));
  expect_records(graph, {0, 3, 4, 5});
}

TEST_P(ChangedGraph, KeepsAnEventThatAnotherNodeRecordsToo) {
  const Built first = chain({record(0), record(0)});
  CUgraphExec graph = start_with(first);
  change(graph, first.nodes[0], record(1));
  expect_records(graph, {0, 1});
}

TEST_P(ChangedGraph, ForgetsAChangeThatAnUpdateUndid) {
  const Built first = chain({record(0)});
  CUgraphExec graph = start_with(first);
  change(graph, first.nodes[0], record(1));
  update(graph, chain({record(2)}));
  expect_records(graph, {2});
}

TEST_P(ChangedGraph, TakesAnotherEventOnceItsOwnIsDestroyed) {
  const Built first = chain({record(0)});
  CUgraphExec graph = start_with(first);
  change(graph, first.nodes[0], record(1));
  destroy_and_renew(1);
  gpu.fault();
  change(graph, first.nodes[0], record(2));
  expect_records(graph, {2});
}

TEST_P(ChangedGraph, OutlivesTheEventThatAnUpdateReplaced) {
  CUgraphExec graph = start_with(chain({record(0)}));
  update(graph, chain({record(1)}));
  destroy_and_renew(0);
  gpu.fault();
  expect_records(graph, {1});
}

TEST_P(ChangedGraph, IsUpdatedFromAGraphThatOutlivedAnEvent) {
  const Built first = chain({record(0), record(1)});
  CUgraphExec graph = start_with(first);
  destroy_and_renew(1);
  gpu.fault();
  EXPECT_OK(cuGraphEventRecordNodeSetEvent(first.nodes[0], events[2]));
  EXPECT_OK(cuGraphEventRecordNodeSetEvent(first.nodes[1], events[3]));
  update(graph, first);
  expect_records(graph, {2, 3});
}

/// All the events are behind lost work, and the thread that queued it has had the error and ended.
struct MarkedEventsOnSim : EventGraphs, testing::Test {
  MarkedEventsOnSim() {
    CUstream victim = new_stream();
    Worker(gpu.context).run([&] {
      gpu.crash_now(victim);
      for (CUevent each : events) EXPECT_OK(cuEventRecord(each, victim));
      EXPECT_RESULT(cuStreamSynchronize(victim), illegal_address);
    });
  }
};

TEST_F(MarkedEventsOnSim, AChangeInsideAChildForgetsThatEventAlone) {
  const Built outer = chain({record(0), child(chain({record(1), record(2)}))});
  CUgraph inner = nullptr;
  std::array<CUgraphNode, 2> nodes{};
  size_t count = nodes.size();
  EXPECT_OK(cuGraphChildGraphNodeGetGraph(outer.nodes[1], &inner));
  EXPECT_OK(cuGraphGetNodes(inner, nodes.data(), &count));
  CUgraphExec graph = instantiate(outer.graph);
  change(graph, nodes[0], record(3));
  EXPECT_OK(cuGraphLaunch(graph, stream));
  EXPECT_EQ(unmarked(), (std::set<size_t>{0, 2, 3}));
}

TEST_F(MarkedEventsOnSim, AGraphFailsOnlyForTheEventThatItNowWaitsFor) {
  EXPECT_OK(cuEventRecord(events[0], stream));
  const Built first = chain({wait(1)});
  CUgraphExec graph = instantiate(first.graph);
  update(graph, chain({wait(2)}));
  change(graph, first.nodes[0], wait(0));
  EXPECT_OK(cuGraphLaunch(graph, stream));
  EXPECT_OK(cuStreamSynchronize(stream));
  change(graph, first.nodes[0], wait(3));
  EXPECT_OK(cuGraphLaunch(graph, stream));
  EXPECT_RESULT(cuStreamSynchronize(stream), illegal_address);
}

}  // namespace
}  // namespace scenario
