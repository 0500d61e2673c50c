// An event shares the fate of its work, whether a call, a kernel's launch or a graph records it.

#include "harness.hpp"

namespace scenario {
namespace {

enum class Recorder { call, programmatic_launch, launch_completion, graph };

struct RecordsOnSim : testing::Test {
  Gpu gpu;
  CUstream stream = new_stream();
  CUdeviceptr word = new_word();

  /// A graph that adds one to the word between two records.
  CUgraph capture_between(CUevent start, CUevent end) const {
    return capture(stream, [&] {
      EXPECT_OK(cuEventRecordWithFlags(start, stream, CU_EVENT_RECORD_EXTERNAL));
      EXPECT_OK(gpu.run("add", stream, word, 1U, 1U));
      EXPECT_OK(cuEventRecordWithFlags(end, stream, CU_EVENT_RECORD_EXTERNAL));
    });
  }
  CUgraphExec graph_between(CUevent start, CUevent end) const {
    return instantiate(capture_between(start, end));
  }

  /// The fault is recovered, and no thread has been told.
  void lose_work_on(CUstream victim) const {
    gpu.crash_now(victim);
    EXPECT_OK(cuStreamDestroy(new_stream()));
  }
};

struct AnyRecordOnSim : RecordsOnSim, testing::WithParamInterface<Recorder> {
  CUevent event = new_event(CU_EVENT_DISABLE_TIMING);
  CUgraphExec graph = GetParam() == Recorder::graph ? graph_between(new_event(), event) : nullptr;

  void add_and_record() {
    CUlaunchAttribute attribute{};
    switch (GetParam()) {
      case Recorder::call:
        EXPECT_OK(gpu.run("add", stream, word, 1U, 1U));
        EXPECT_OK(cuEventRecord(event, stream));
        return;
      case Recorder::graph:
        EXPECT_OK(cuGraphLaunch(graph, stream));
        return;
      case Recorder::programmatic_launch:
        attribute.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_EVENT;
        attribute.value.programmaticEvent.event = event;
        break;
      case Recorder::launch_completion:
        attribute.id = CU_LAUNCH_ATTRIBUTE_LAUNCH_COMPLETION_EVENT;
        attribute.value.launchCompletionEvent.event = event;
    }
    const CUlaunchConfig config{1, 1, 1, 1, 1, 1, 0, stream, &attribute, 1};
    unsigned one = 1;
    std::array<void*, 3> arguments{&word, &one, &one};
    EXPECT_OK(cuLaunchKernelEx(&config, gpu.kernel("add"), arguments.data(), nullptr));
  }
};
using CapturedRecordOnSim = AnyRecordOnSim;

std::string recorder_name(const testing::TestParamInfo<Recorder>& info) {
  return std::array{"call", "programmatic_launch", "launch_completion", "graph"}.at(
      static_cast<size_t>(info.param));
}

INSTANTIATE_TEST_SUITE_P(, AnyRecordOnSim,
                         testing::Values(Recorder::call, Recorder::programmatic_launch,
                                         Recorder::launch_completion, Recorder::graph),
                         recorder_name);
INSTANTIATE_TEST_SUITE_P(, CapturedRecordOnSim,
                         testing::Values(Recorder::call, Recorder::programmatic_launch,
                                         Recorder::launch_completion),
                         recorder_name);

TEST_P(AnyRecordOnSim, IsLostWithDroppedWorkAndClearedByTheNext) {
  lose_work_on(stream);
  add_and_record();
  EXPECT_RESULT(cuEventSynchronize(event), illegal_address);
  add_and_record();
  Worker(gpu.context).run([&] { EXPECT_OK(cuEventSynchronize(event)); });
  EXPECT_OK(cuStreamSynchronize(stream));
  EXPECT_EQ(read_word(word), 1U);
}

TEST_P(AnyRecordOnSim, NoLongerSpeaksForTheStreamOfAnEarlierOne) {
  Worker worker(gpu.context);
  CUstream earlier = new_stream();
  const CUdeviceptr result = new_word();
  EXPECT_OK(cuEventRecord(event, earlier));
  add_and_record();
  worker.run([&] { lose_work_on(earlier); });
  EXPECT_RESULT(cuEventSynchronize(event), illegal_address);
  worker.run([&] {
    EXPECT_RESULT(gpu.run("add", earlier, result, 1U, 1U), illegal_address);
    EXPECT_EQ(read_word(result), 0U);
  });
}

TEST_P(AnyRecordOnSim, IsGoodAgainOnceItsProducerHasHadTheError) {
  Worker producer(gpu.context);
  producer.run([&] { add_and_record(); });
  lose_work_on(new_stream());
  EXPECT_RESULT(cuEventSynchronize(event), illegal_address);
  producer.run([&] { take_any_error(), add_and_record(); });
  EXPECT_OK(cuEventSynchronize(event));
}

TEST_P(AnyRecordOnSim, FailsAStreamThatWaitsForItOnce) {
  Worker producer(gpu.context);
  CUgraphExec waits = instantiate(
      capture(stream, [&] { EXPECT_OK(cuStreamWaitEvent(stream, event, CU_EVENT_WAIT_EXTERNAL)); }));
  for (const bool by_graph : {false, true}) {
    CUstream consumer = new_stream();
    const auto hand_over = [&] {
      producer.run([&] { add_and_record(); });
      EXPECT_OK(by_graph ? cuGraphLaunch(waits, consumer) : cuStreamWaitEvent(consumer, event, 0));
    };
    hand_over();
    lose_work_on(new_stream());
    EXPECT_RESULT(cuStreamSynchronize(consumer), illegal_address);
    producer.run(take_any_error);
    hand_over();
    EXPECT_OK(cuStreamSynchronize(consumer));
  }
}

TEST_P(AnyRecordOnSim, DoesNotTieItsStreamToOneThatHasFinishedWaitingForIt) {
  Worker producer(gpu.context);
  CUstream consumer = new_stream();
  const CUdeviceptr result = new_word();
  producer.run([&] { add_and_record(); });
  EXPECT_OK(cuStreamWaitEvent(consumer, event, 0));
  EXPECT_OK(cuStreamSynchronize(consumer));
  producer.run([&] { EXPECT_OK(gpu.run("add", stream, word, 1U, 1U)); });
  gpu.crash(consumer);
  EXPECT_RESULT(cuStreamSynchronize(consumer), illegal_address);
  producer.run([&] { EXPECT_RESULT(gpu.run("add", stream, result, 1U, 1U), illegal_address); });
  EXPECT_EQ(read_word(result), 0U);
}

TEST_P(CapturedRecordOnSim, StillDrawsAStreamIntoACaptureThatAFaultHasSpoilt) {
  CUstream side = new_stream();
  CUstream victim = new_stream();
  CUevent back = new_event(CU_EVENT_DISABLE_TIMING);
  EXPECT_OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_RELAXED));
  add_and_record();
  gpu.crash(victim);
  EXPECT_RESULT(cuStreamSynchronize(victim), illegal_address);
  EXPECT_OK(cuStreamWaitEvent(side, event, 0));
  EXPECT_OK(gpu.run("add", side, word, 1U, 100U));
  EXPECT_OK(cuEventRecord(back, side));
  EXPECT_OK(cuStreamWaitEvent(stream, back, 0));
  CUgraph spoilt = nullptr;
  EXPECT_RESULT(cuStreamEndCapture(stream, &spoilt), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
  EXPECT_OK(cuStreamSynchronize(side));
  EXPECT_EQ(read_word(word), 0U);
}

TEST_F(RecordsOnSim, AGraphsEventsHaveATimeOnlyIfItsLastLaunchRan) {
  CUevent start = new_event();
  CUevent end = new_event();
  CUgraphExec graph = graph_between(start, end);
  CUstream healthy = new_stream();
  float milliseconds = 0;
  lose_work_on(stream);
  EXPECT_OK(cuEventRecord(end, stream));
  EXPECT_RESULT(cuCtxSynchronize(), illegal_address);
  EXPECT_OK(cuGraphLaunch(graph, healthy));
  EXPECT_OK(cuStreamSynchronize(healthy));
  EXPECT_OK(cuEventElapsedTime(&milliseconds, start, end));
  lose_work_on(stream);
  EXPECT_OK(cuGraphLaunch(graph, stream));
  EXPECT_RESULT(cuEventElapsedTime(&milliseconds, start, end), illegal_address);
  EXPECT_RESULT(cuEventElapsedTime(&milliseconds, start, end), CUDA_ERROR_INVALID_HANDLE);
}

/// As the driver refuses to for a graph with memory nodes.
void refuse_next_clone() { board::fail_next("cuGraphClone", CUDA_ERROR_NOT_SUPPORTED); }

TEST_F(RecordsOnSim, ADroppedGraphMarksItsEventsThoughItCouldNotBeCloned) {
  lose_work_on(stream);
  CUevent end = new_event();
  refuse_next_clone();
  EXPECT_OK(cuGraphLaunch(graph_between(new_event(), end), stream));
  EXPECT_RESULT(cuEventSynchronize(end), illegal_address);
}

TEST_F(RecordsOnSim, AnUnclonedUpdateBringsItsOwnEvents) {
  lose_work_on(stream);
  CUevent end = new_event();
  CUgraphExec graph = graph_between(new_event(), new_event());
  CUgraph update = capture_between(new_event(), end);
  CUgraphExecUpdateResultInfo outcome{};
  refuse_next_clone();
  EXPECT_OK(cuGraphExecUpdate(graph, update, &outcome));
  EXPECT_OK(cuGraphLaunch(graph, stream));
  EXPECT_RESULT(cuEventSynchronize(end), illegal_address);
}

TEST_F(RecordsOnSim, AnUnclonedGraphLeavesAnEventThatItNoLongerRecords) {
  lose_work_on(stream);
  CUevent replaced = new_event();
  CUgraph source = nullptr;
  CUgraphNode node = nullptr;
  EXPECT_OK(cuGraphCreate(&source, 0));
  EXPECT_OK(cuGraphAddEventRecordNode(&node, source, nullptr, 0, replaced));
  refuse_next_clone();
  CUgraphExec graph = instantiate(source);
  CUgraphNodeParams another{};
  another.type = CU_GRAPH_NODE_TYPE_EVENT_RECORD;
  another.eventRecord.event = new_event();
  EXPECT_OK(cuGraphExecNodeSetParams(graph, node, &another));
  EXPECT_OK(cuEventRecord(replaced, stream));
  EXPECT_OK(cuGraphLaunch(graph, new_stream()));
  EXPECT_RESULT(cuEventSynchronize(replaced), illegal_address);
}

TEST_F(RecordsOnSim, AGraphsEventIsLostAtAnyFaultUntilItIsRecordedAgain) {
  CUevent end = new_event();
  CUgraphExec graph = graph_between(new_event(), end);
  EXPECT_OK(cuGraphLaunch(graph, stream));
  EXPECT_OK(cuCtxSynchronize());
  Worker(gpu.context).run([&] { gpu.fault(); });
  EXPECT_RESULT(cuEventSynchronize(end), illegal_address);
  EXPECT_OK(cuGraphLaunch(graph, stream));
  Worker(gpu.context).run([&] { EXPECT_OK(cuEventSynchronize(end)); });
}

using PlainRecordsOnSim = RecordsOnSim;

TEST_F(PlainRecordsOnSim, TwoThreadsMayLaunchOneGraphAtOnce) {
  CUgraphExec graph = graph_between(new_event(), new_event());
  const auto launch = [&] {
    EXPECT_OK(cuCtxSetCurrent(gpu.context));
    EXPECT_OK(cuGraphLaunch(graph, stream));
  };
  std::thread other(launch);
  launch();
  other.join();
  EXPECT_OK(cuStreamSynchronize(stream));
  EXPECT_EQ(read_word(word), 2U);
}

TEST(Drill, KeepsTheTimesOfAGraphsLatestLaunch) {
  set_option("UNSTICK_DRILL", "1");
  const Gpu gpu;
  CUstream stream = new_stream();
  CUevent first = new_event();
  CUevent second = new_event();
  CUgraphExec records_first = instantiate(
      capture(stream, [&] { EXPECT_OK(cuEventRecordWithFlags(first, stream, CU_EVENT_RECORD_EXTERNAL)); }));
  const CUdeviceptr word = new_word();
  EXPECT_OK(cuEventRecord(first, stream));
  EXPECT_OK(gpu.run("add", stream, word, 1U, 1U));
  EXPECT_OK(cuEventRecord(second, stream));
  EXPECT_OK(cuStreamSynchronize(stream));
  EXPECT_OK(gpu.run("add", stream, word, 1U, 1U));
  EXPECT_OK(cuGraphLaunch(records_first, stream));
  EXPECT_OK(cuStreamSynchronize(stream));
  float milliseconds = 0;
  EXPECT_OK(cuEventElapsedTime(&milliseconds, second, first));
  EXPECT_GT(milliseconds, 0);
}

}  // namespace
}  // namespace scenario
