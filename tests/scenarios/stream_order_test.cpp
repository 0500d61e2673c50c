// The driver's own order of work: streams overtake each other, but never a dependency.

#include <atomic>

#include "graphs.hpp"

namespace scenario {
namespace {

/// Words in pinned memory, which can be looked at with no call.
struct Streams {
  Streams() {
    board::set_lag(100);
    EXPECT_OK(cuMemAllocHost(reinterpret_cast<void**>(&words), 2 * sizeof(uint64_t)));
    std::fill_n(words, 4, 0);
  }

  void put(CUstream stream, size_t word, unsigned value) const {
    EXPECT_OK(gpu.run(poke, stream, words + word, value));
  }

  /// For each of some schedules, `queue` writes the first word and gives a stream whose wait may cover that.
  unsigned times_covered(const std::function<CUstream()>& queue) const {
    unsigned covered = 0;
    for (unsigned seed = 1; seed <= schedules; ++seed) {
      board::set_schedule_seed(seed);
      words[0] = 0;
      CUstream stream = queue();
      put(stream, 1, 1);
      EXPECT_OK(seed % 2 == 0 ? cuStreamSynchronize(stream) : poll([&] { return cuStreamQuery(stream); }));
      covered += words[0];
      EXPECT_OK(cuCtxSynchronize());
      EXPECT_EQ(words[0], 1U);
    }
    return covered;
  }

  static constexpr unsigned schedules = 50;
  Gpu gpu;
  CUstream first = new_stream();
  CUstream second = new_stream();
  CUstream blocking = new_stream(CU_STREAM_DEFAULT);
  CUevent event = new_event();
  unsigned* words = nullptr;
};

TEST(BareStreamOrderOnSim, IndependentStreamsFinishInEitherOrder) {
  const Streams it;
  for (CUstream writer : {it.first, it.blocking, CUstream{}}) {
    const unsigned covered = it.times_covered([&] {
      it.put(writer, 0, 1);
      return it.second;
    });
    EXPECT_GT(covered, 0U);
    EXPECT_LT(covered, Streams::schedules);
  }
}

TEST(BareStreamOrder, DependenciesHold) {
  const Streams it;
  const auto expect_order = [&](CUstream from, CUstream to, const std::function<void()>& link) {
    const auto queue = [&] {
      it.put(from, 0, 1);
      link();
      return to;
    };
    EXPECT_EQ(it.times_covered(queue), Streams::schedules);
  };
  CUgraphExec graph = instantiate(capture(it.first, [&] { it.put(it.first, 2, 1); }));

  expect_order(nullptr, it.blocking, [] {});
  expect_order(it.blocking, nullptr, [] {});
  expect_order(it.first, it.second, [&] { order(it.first, it.second, it.event); });
  expect_order(it.first, it.second, [&] {
    EXPECT_OK(cuGraphLaunch(graph, it.first));
    EXPECT_OK(cuGraphLaunch(graph, it.second));
  });
#if CUDA_VERSION >= 12050
  expect_order(it.first, it.second, [&] {
    EXPECT_OK(cuCtxRecordEvent(it.gpu.context, it.event));
    EXPECT_OK(cuStreamWaitEvent(it.second, it.event, 0));
  });
  expect_order(it.first, it.second, [&] {
    EXPECT_OK(cuEventRecord(it.event, it.first));
    EXPECT_OK(cuCtxWaitEvent(it.gpu.context, it.event));
  });
#endif
  // CUDA says only that such a copy may block.
  if (!is_simulated()) return;
  expect_order(it.first, it.second, [&] {
    unsigned pageable = 0;
    EXPECT_OK(cuMemcpyDtoHAsync(&pageable, address_of(it.words), sizeof pageable, it.first));
    EXPECT_EQ(pageable, 1U);
  });
}

TEST(BareStreamOrderOnSim, AWaitForAValueHoldsOnlyItsStream) {
  const Streams it;
  for (const unsigned seed : {0, 1}) {
    board::set_schedule_seed(seed);
    std::fill_n(it.words, 4, 0);
    EXPECT_OK(cuStreamWaitValue32(it.first, address_of(it.words), 2, CU_STREAM_WAIT_VALUE_GEQ));
    it.put(it.second, 0, 1);
    EXPECT_OK(cuStreamSynchronize(it.second));
    for (int i = 0; i < 5; ++i) EXPECT_RESULT(cuStreamQuery(it.first), CUDA_ERROR_NOT_READY);
    it.put(it.second, 0, 3);
    EXPECT_OK(cuStreamSynchronize(it.first));

    auto* wide = reinterpret_cast<uint64_t*>(it.words + 2);
    EXPECT_OK(cuStreamWaitValue64(it.first, address_of(wide), uint64_t{1} << 40, CU_STREAM_WAIT_VALUE_EQ));
    EXPECT_RESULT(cuStreamQuery(it.first), CUDA_ERROR_NOT_READY);
    const std::jthread host([&] {
      usleep(10'000);
      std::atomic_ref(*wide).store(uint64_t{1} << 40);
    });
    EXPECT_OK(cuStreamSynchronize(it.first));
  }
}

TEST(BareStreamOrderOnSim, AFaultEndsAWaitForAValue) {
  const Streams it;
  EXPECT_OK(cuStreamWaitValue32(it.first, address_of(it.words), 1, CU_STREAM_WAIT_VALUE_EQ));
  it.gpu.crash(it.second);
  EXPECT_RESULT(cuStreamSynchronize(it.first), illegal_address);
}

}  // namespace
}  // namespace scenario
