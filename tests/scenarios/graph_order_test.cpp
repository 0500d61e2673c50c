// The driver puts each launch of an executable graph behind its earlier ones, on whatever stream.

#include <random>

#include "harness.hpp"

namespace scenario {
namespace {

struct GraphOrder : testing::Test {
  Gpu gpu;
  CUstream first = new_stream();
  CUstream second = new_stream();
  CUdeviceptr word = new_word();
  CUgraphExec graph = instantiate(capture(first, [&] { EXPECT_OK(gpu.run("add", first, word, 1U, 1U)); }));

  /// The calling thread is not told.
  void fault_elsewhere() const {
    Worker(gpu.context).run([&] {
      CUstream victim = new_stream();
      gpu.crash(victim);
      EXPECT_RESULT(cuStreamSynchronize(victim), illegal_address);
    });
  }
};

TEST_F(GraphOrder, ALaunchBehindALostOneFailsInAnyThread) {
  EXPECT_OK(cuGraphLaunch(graph, first));
  fault_elsewhere();
  Worker(gpu.context).run([&] {
    EXPECT_OK(cuGraphLaunch(graph, second));
    EXPECT_RESULT(cuStreamSynchronize(second), illegal_address);
  });
  EXPECT_RESULT(cuGraphLaunch(graph, second), illegal_address);
}

TEST_F(GraphOrder, ALaunchBehindAnyNumberOfDroppedOnesFails) {
  CUstream third = new_stream();
  CUstream victim = new_stream();
  gpu.crash_now(victim);
  EXPECT_OK(cuStreamDestroy(new_stream()));
  for (CUstream each : {first, second}) EXPECT_OK(cuGraphLaunch(graph, each));
  EXPECT_RESULT(cuStreamSynchronize(victim), illegal_address);
  EXPECT_RESULT(cuStreamSynchronize(first), illegal_address);
  EXPECT_EQ(read_word(word), 0U);
  EXPECT_OK(cuGraphLaunch(graph, third));
  EXPECT_RESULT(cuStreamSynchronize(third), illegal_address);
  EXPECT_OK(cuGraphLaunch(graph, third));
  EXPECT_OK(cuStreamSynchronize(third));
}

TEST_F(GraphOrder, ANewThreadsLaunchSucceedsOnceTheLostOneHasBeenSeen) {
  EXPECT_OK(cuGraphLaunch(graph, first));
  fault_elsewhere();
  EXPECT_RESULT(cuStreamSynchronize(first), illegal_address);
  Worker(gpu.context).run([&] {
    EXPECT_OK(cuGraphLaunch(graph, second));
    EXPECT_OK(cuStreamSynchronize(second));
  });
}

TEST_F(GraphOrder, ALaunchBehindAFinishedOneRuns) {
  EXPECT_OK(cuGraphLaunch(graph, first));
  EXPECT_OK(cuStreamSynchronize(first));
  fault_elsewhere();
  EXPECT_OK(cuGraphLaunch(graph, second));
  EXPECT_OK(cuStreamSynchronize(second));
  EXPECT_EQ(read_word(word), 2U);
}

TEST_F(GraphOrder, ALaunchIsFinishedOnceTheDefaultStreamsOrderShowsIt) {
  CUstream blocking = new_stream(CU_STREAM_DEFAULT);
  const CUdeviceptr other = new_word();
  EXPECT_OK(cuGraphLaunch(graph, nullptr));
  EXPECT_OK(gpu.run("add", blocking, other, 1U, 1U));
  EXPECT_OK(cuStreamSynchronize(blocking));
  fault_elsewhere();
  EXPECT_OK(cuGraphLaunch(graph, second));
  EXPECT_OK(cuStreamSynchronize(second));
  EXPECT_EQ(read_word(word), 2U);
}

TEST_F(GraphOrder, AnUploadIsBehindTheLostLaunch) {
  CUstream third = new_stream();
  EXPECT_OK(cuGraphLaunch(graph, first));
  EXPECT_OK(cuGraphUpload(graph, second));
  Worker other(gpu.context);
  fault_elsewhere();
  other.run([&] {
    EXPECT_OK(cuGraphUpload(graph, third));
    EXPECT_RESULT(cuStreamSynchronize(third), illegal_address);
  });
  EXPECT_RESULT(cuStreamSynchronize(second), illegal_address);
  EXPECT_OK(cuGraphUpload(graph, second));
  EXPECT_OK(cuStreamSynchronize(second));
}

using GraphOrderOnSim = GraphOrder;

/// One thread queues steps round a ring of streams, and another waits one step behind it.
struct Pipeline : GraphOrder {
  Worker producer{gpu.context};
  std::array<CUstream, 3> ring{first, second, new_stream()};
  std::function<void(CUstream)> step;
  size_t queued = 0;

  CUstream stream_of(size_t index) const { return ring.at(index % ring.size()); }

  void queue() {
    producer.run([&] { step(stream_of(queued++)); });
  }

  void start_and_fault() {
    queue();
    queue();
    fault_elsewhere();
  }

  unsigned errors_in(unsigned steps) {
    unsigned errors = 0;
    for (unsigned i = 0; i < steps; ++i) {
      errors += cuStreamSynchronize(stream_of(queued - 2)) == CUDA_SUCCESS ? 0U : 1U;
      queue();
    }
    return errors;
  }

  void expect_steady() {
    errors_in(6);
    take_any_error();
    const unsigned before = read_word(word);
    EXPECT_EQ(errors_in(20), 0U);
    EXPECT_OK(cuCtxSynchronize());
    EXPECT_EQ(read_word(word), before + 20);
  }
};

TEST_F(Pipeline, OfGraphsRecoversThoughItsProducerNeverWaits) {
  step = [&](CUstream stream) { expect_ok_or_lost(cuGraphLaunch(graph, stream)); };
  start_and_fault();
  EXPECT_GT(errors_in(4), 0U);
  expect_steady();
}

TEST_F(Pipeline, OfGraphsRecoversThoughAnotherThreadFeedsIt) {
  const CUdeviceptr input = new_word();
  const auto errors_in_rounds = [&](size_t rounds) {
    unsigned errors = 0;
    for (size_t i = 0; i < rounds * ring.size(); ++i) {
      producer.run([&] { expect_ok_or_lost(gpu.run("add", stream_of(i + 1), input, 1U, 1U)); });
      errors += cuStreamSynchronize(stream_of(i)) == CUDA_SUCCESS ? 0U : 1U;
      expect_ok_or_lost(cuGraphLaunch(graph, stream_of(i)));
    }
    return errors;
  };
  EXPECT_EQ(errors_in_rounds(2), 0U);
  fault_elsewhere();
  EXPECT_GT(errors_in_rounds(4), 0U);
  take_any_error();
  const unsigned before = read_word(input);
  EXPECT_EQ(errors_in_rounds(4), 0U);
  EXPECT_OK(cuCtxSynchronize());
  EXPECT_EQ(read_word(input), before + 4 * ring.size());
}

/// What two threads do in each step, going round a ring of streams that they share, or one each.
struct Routine {
  enum class Kind { graph, kernel, wait };
  struct Call {
    size_t thread;
    Kind kind;
    size_t lead;
  };
  static constexpr size_t most_streams = 4;

  explicit Routine(std::mt19937& random) : streams(2 + random() % 3), is_shared(random() % 3 != 0) {
    const auto add = [&](size_t thread, Kind kind) { calls.push_back({thread, kind, random() % streams}); };
    const size_t waiter = random() % 2;
    add(0, Kind::graph);
    add(1, random() % 2 == 0 ? Kind::graph : Kind::kernel);
    add(waiter, Kind::wait);
    if (!is_shared || random() % 2 == 0) add(1 - waiter, Kind::wait);
    std::shuffle(calls.begin(), calls.end(), random);
  }

  size_t stream_of(const Call& call, size_t step) const {
    return (step + call.lead) % streams + (is_shared ? 0 : call.thread * most_streams);
  }

  size_t streams;
  bool is_shared;
  std::vector<Call> calls;
};

TEST_F(GraphOrderOnSim, AnyRoutineOfTwoThreadsRecovers) {
  constexpr size_t steps_to_recover = 20;
  std::array<Worker, 2> threads{Worker(gpu.context), Worker(gpu.context)};
  for (unsigned seed = 0; seed < 100 / thinning; ++seed) {
    std::mt19937 random(seed);
    const Routine routine(random);
    std::array<CUstream, 2 * Routine::most_streams> streams{};
    std::generate(streams.begin(), streams.end(), [] { return new_stream(); });
    size_t calls_to_fault = 2 * routine.calls.size() + random() % routine.calls.size();
    unsigned late_errors = 0;
    for (size_t step = 0; step < steps_to_recover + 2 * routine.streams; ++step) {
      for (const Routine::Call& call : routine.calls) {
        if (--calls_to_fault == 0) fault_elsewhere();
        CUstream stream = streams.at(routine.stream_of(call, step));
        threads.at(call.thread).run([&] {
          if (call.kind == Routine::Kind::graph) expect_ok_or_lost(cuGraphLaunch(graph, stream));
          if (call.kind == Routine::Kind::kernel) expect_ok_or_lost(gpu.run("add", stream, word, 1U, 0U));
          const bool failed = call.kind == Routine::Kind::wait && cuStreamSynchronize(stream) != CUDA_SUCCESS;
          late_errors += failed && step >= steps_to_recover ? 1U : 0U;
        });
      }
    }
    EXPECT_EQ(late_errors, 0U) << "seed " << seed;
    for (Worker& each : threads) each.run(take_any_error);
    for (CUstream each : streams) EXPECT_OK(cuStreamDestroy(each));
  }
}

struct Drilled {
  Drilled() { set_option("UNSTICK_DRILL", "1"); }
};
struct DrilledPipelineOnSim : Drilled, Pipeline {};

TEST_F(DrilledPipelineOnSim, OfGraphsRecoversThoughItsProducerNeverWaits) {
  step = [&](CUstream stream) { expect_ok_or_lost(cuGraphLaunch(graph, stream)); };
  start_and_fault();
  EXPECT_GT(errors_in(4), 0U);
  expect_steady();
}

TEST_F(Pipeline, ThroughTheDefaultStreamRecoversThoughItsProducerNeverWaits) {
  for (CUstream& each : ring) each = new_stream(CU_STREAM_DEFAULT);
  step = [&](CUstream stream) {
    expect_ok_or_lost(gpu.run("add", nullptr, word, 1U, 0U));
    expect_ok_or_lost(gpu.run("add", stream, word, 1U, 1U));
  };
  start_and_fault();
  EXPECT_GT(errors_in(4), 0U);
  expect_steady();
}

TEST_F(Pipeline, OfEventsRecoversThoughItsProducerNeverWaits) {
  CUevent event = new_event();
  step = [&](CUstream stream) {
    EXPECT_OK(cuStreamWaitEvent(stream, event, 0));
    expect_ok_or_lost(gpu.run("add", stream, word, 1U, 1U));
    EXPECT_OK(cuEventRecord(event, stream));
  };
  start_and_fault();
  EXPECT_GT(errors_in(4), 0U);
  expect_steady();
}

}  // namespace
}  // namespace scenario
