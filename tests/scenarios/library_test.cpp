// The rest of the library: deadlines, chunks, events, health and limits.

#include <atomic>

#include "library.hpp"

namespace scenario {
namespace {

using namespace std::literals;
using State = unstick::Health::State;

Gpu prompt_gpu() {
  board::set_lag(0);
  return Gpu();
}

TEST(OwnDeadline, EndsAnAttemptsLaunchAndNoOther) {
  const Gpu gpu = prompt_gpu();
  const CUdeviceptr word = new_word(5);
  const auto hang = [&] { gpu.run("add", nullptr, word, 1U, 1U), gpu.run("spin", nullptr, for_ever); };
  const auto timeout = thrown_by<unstick::Timeout>([&] {
    unstick::attempt({words_at(word)}, hang, {nullptr, 1, 200ms});
  });
  EXPECT_EQ(std::pair(event_of(timeout).kind, event_of(timeout).kernel), std::pair("deadline"s, "spin"s));
  EXPECT_EQ(switches().at(1)["deadline_ms"], "200.0");
  EXPECT_EQ(read_word(word), 5U);
  EXPECT_OK(gpu.run("spin", nullptr, int64_t{400'000'000}));
  EXPECT_OK(cuCtxSynchronize());
}

TEST(OwnDeadline, MayBeLongerThanTheSetting) {
  const Gpu gpu = gpu_with("UNSTICK_DEADLINE", "100ms");
  unstick::attempt({}, [&] { return gpu.run("spin", nullptr, int64_t{300'000'000}); }, {nullptr, 0, 1min});
  EXPECT_TRUE(report().empty());
}

TEST(OwnDeadline, MayBeginBeforeCudaAndCoverAllThreads) {
  EXPECT_EQ(unstick_begin_deadline(0.2, 1), UNSTICK_OK);
  const Gpu gpu = prompt_gpu();
  Worker(gpu.context).run([&] { EXPECT_OK(gpu.run("spin", nullptr, for_ever)); });
  EXPECT_EQ(unstick_end_deadline(), UNSTICK_TIMEOUT);
  EXPECT_STREQ(unstick_error_event()->kernel, "spin");
  EXPECT_EQ(unstick_end_deadline(), UNSTICK_INVALID_ARGUMENT);
  gpu.expect_working();
}

TEST(OwnDeadline, TheInnermostHoldsAndEndsWithItsThread) {
  const auto deadline = [] { return unstick::device_limits().deadline; };
  Worker other(nullptr);
  EXPECT_EQ(unstick_begin_deadline(2, 0), UNSTICK_OK);
  other.run([&] { EXPECT_EQ(deadline(), HUGE_VAL); });
  EXPECT_EQ(unstick_begin_deadline(3, 1), UNSTICK_OK);
  EXPECT_EQ(deadline(), 3);
  other.run([&] { EXPECT_EQ(deadline(), 3); });
  EXPECT_EQ(unstick_end_deadline(), UNSTICK_OK);
  EXPECT_EQ(deadline(), 2);
  Worker(nullptr).run([] { EXPECT_EQ(unstick_begin_deadline(1, 1), UNSTICK_OK); });
  other.run([&] { EXPECT_EQ(deadline(), HUGE_VAL); });
}

TEST(OwnDeadlineOnSim, IsRefusedUnderMps) {
  set_option("SIM_MPS", "1");
  EXPECT_EQ(unstick_begin_deadline(1, 0), UNSTICK_UNPROTECTED);
  const Gpu gpu;
  const auto refusal = thrown_by<unstick::Unprotected>([] {
    unstick::attempt({}, [] { FAIL(); }, {nullptr, 0, 1s});
  });
  EXPECT_PRED2(mentions, refusal.what(), "MPS");
}

TEST(OwnDeadlineOnSim, IsRefusedOnceTheProcessIsExiting) {
  const Aftermath left = until_exit([] {
    const Gpu gpu;
    std::atexit([] {
      std::fputs(unstick_begin_deadline(1, 0) != UNSTICK_OK ? unstick_error_message() : "", stderr);
    });
    unstick::attempt({}, [] {}, {nullptr, 0, 1s});
  });
  EXPECT_PRED2(mentions, left.errors, "the process is exiting");
}

TEST(Chunks, CoverEachItemOnceInOrder) {
  const Gpu gpu;
  for (const uint64_t count : {uint64_t{0}, uint64_t{1}, uint64_t{33}, uint64_t{100'003}}) {
    const CUdeviceptr sum = new_word();
    uint64_t next = 0;
    uint64_t shown = 0;
    const auto launch = [&](uint64_t begin, uint64_t end) {
      EXPECT_EQ(std::exchange(next, end), begin);
      EXPECT_EQ(shown, begin);
      EXPECT_LT(begin, end);
      return gpu.run("add", nullptr, sum, 1U, static_cast<unsigned>(end - begin));
    };
    unstick::for_each_chunk(count, 1s, launch, {nullptr, [&](uint64_t done, uint64_t all) {
                                                  return shown = done, all == count;
                                                }});
    EXPECT_EQ(read_word(sum), count);
    EXPECT_EQ(shown, count);
  }
}

TEST(Chunks, ASlowItemIsNeverJoinedToAnother) {
  const Gpu gpu = prompt_gpu();
  const auto launch = [&](uint64_t begin, uint64_t end) {
    EXPECT_EQ(end, begin + 1);
    return gpu.run("spin", nullptr, int64_t{1'000'000});
  };
  unstick::for_each_chunk(100, 1ms, launch);
}

TEST(Chunks, StopAtACancellationAnExceptionOrAFault) {
  const Gpu gpu;
  int chunks = 0;
  const auto count = [&](uint64_t, uint64_t) { ++chunks; };
  thrown_by<unstick::Cancelled>([&] {
    unstick::for_each_chunk(9, 1s, count, {nullptr, [&](auto, auto) { return chunks < 2; }});
  });
  thrown_by<std::range_error>([&] {
    unstick::for_each_chunk(9, 1s, count,
                            {nullptr, [](auto, auto) -> bool { throw std::range_error("own"); }});
  });
  thrown_by<unstick::Fault>(
      [&] { unstick::for_each_chunk(9, 1s, [&](auto, auto) { ++chunks, gpu.crash(); }); });
  EXPECT_EQ(chunks, 4);
  gpu.expect_working();
  for (const auto budget : {0s, -1s})
    EXPECT_PRED2(mentions, invalid_because([&] { unstick::for_each_chunk(9, budget, count); }),
                 "the budget must be");
  EXPECT_EQ(unstick_for_each_chunk(9, 1, nullptr, nullptr, nullptr, nullptr), UNSTICK_INVALID_ARGUMENT);
}

TEST(Chunks, AFaultInThemRetriesTheAttemptAroundThem) {
  const Gpu gpu;
  const CUdeviceptr sum = new_word();
  int chunks = 0;
  const auto launch = [&](uint64_t begin, uint64_t end) {
    gpu.run("add", nullptr, sum, 1U, static_cast<unsigned>(end - begin));
    if (++chunks == 3) gpu.crash();
  };
  unstick::attempt({words_at(sum)}, [&] { unstick::for_each_chunk(10, 1s, launch); }, {nullptr, 1});
  EXPECT_EQ(read_word(sum), 10U);
}

TEST(Events, TheLastIsTheReportsLine) {
  const Gpu gpu;
  EXPECT_FALSE(unstick::last_event());
  gpu.fault();
  const unstick::Event event = unstick::last_event().value();
  EXPECT_EQ(std::tuple(event.number, event.kind, event.kernel), std::tuple(1U, "fault", poke_demangled));
  EXPECT_PRED2(mentions, event.text, "unstick: illegal memory access");
  EXPECT_PRED2(mentions, event.json, "\"time\":\"" + last_fault()["time"]);
  EXPECT_EQ(unstick::health().recoveries, 1U);
  EXPECT_TRUE(unstick::health().is_ready());
}

TEST(Events, AListenersWaitFailsLikeAnyOther) {
  const Gpu gpu;
  const CUdeviceptr word = new_word(5);
  gpu.fault();
  std::atomic<uint64_t> heard = 0;
  {
    const unstick::Subscription subscription([&](const unstick::Event& event) {
      EXPECT_OK(cuCtxSetCurrent(gpu.context));
      EXPECT_RESULT(cuStreamSynchronize(nullptr), illegal_address);
      gpu.expect_working();
      EXPECT_EQ(heard.exchange(event.number), 0U);
    });
    gpu.crash_now();
    new_stream();
    EXPECT_TRUE(eventually([&] { return heard == 2; }));
  }
  EXPECT_RESULT(gpu.run("add", nullptr, word, 1U, 1U), illegal_address);
  EXPECT_EQ(read_word(word), 5U);
  gpu.fault();
}

TEST(Events, AListenerMayLeaveFromWithinAndIsHeardBeforeExit) {
  const Aftermath left = until_exit([] {
    const Gpu gpu;
    static constexpr unstick_listener once = [](void* self, const unstick_event* event) {
      usleep(50'000);
      EXPECT_EQ(unstick_unsubscribe(reinterpret_cast<unstick_listener>(self), self), UNSTICK_OK);
      std::fprintf(stderr, "heard of a %s\n", event->kind);
    };
    EXPECT_EQ(unstick_subscribe(once, reinterpret_cast<void*>(once)), UNSTICK_OK);
    EXPECT_EQ(unstick_subscribe(once, reinterpret_cast<void*>(once)), UNSTICK_INVALID_ARGUMENT);
    EXPECT_EQ(unstick_subscribe(nullptr, nullptr), UNSTICK_INVALID_ARGUMENT);
    gpu.fault();
    gpu.fault();
  });
  EXPECT_EQ(occurrences(left.errors, "heard of a fault"), 1U);
}

TEST(HealthOnSim, IsRecoveringWhileASwitchWaits) {
  const Gpu gpu;
  Worker probe(nullptr);
  State seen = State::ready;
  board::hold_next("cuInit", [&] { probe.run([&] { seen = unstick::health().state; }); });
  gpu.fault();
  EXPECT_EQ(seen, State::recovering);
}

TEST(HealthOnSim, SaysWhatAFaultWouldDecline) {
  const Gpu gpu = gpu_with("UNSTICK_MAX_RECOVERIES", "1");
  EXPECT_EQ(unstick::health().would_decline, "");
  const CUdeviceptr managed = new_managed();
  EXPECT_PRED2(mentions, unstick::health().would_decline, "managed memory");
  EXPECT_OK(cuMemFree(managed));
  EXPECT_EQ(unstick::health().would_decline, "");
  gpu.fault();
  const std::string foretold = unstick::health().would_decline;
  gpu.fault();
  EXPECT_EQ(last_fault().reason, foretold);
  EXPECT_PRED2(mentions, foretold, "--max-recoveries");
}

TEST(Health, NamesABadSetting) {
  set_option("UNSTICK_DEADLINE", "soon");
  EXPECT_EQ(unstick::health().state, State::unprotected);
  EXPECT_PRED2(mentions, unstick::health().reason, "UNSTICK_DEADLINE");
  thrown_by<unstick::Unprotected>([] { unstick::attempt({}, [] { FAIL(); }); });
}

TEST(Limits, AreTheDriversAndTheSettings) {
  set_option("UNSTICK_SLICE", "250ms");
  set_option("UNSTICK_MEMORY_LIMIT", "64MiB");
  const unstick::Limits limits = unstick::device_limits();
  int height = 0;
  EXPECT_OK(cuDeviceGetAttribute(&height, CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y, 0));
  EXPECT_EQ(std::tuple(limits.grid[1], limits.slice, limits.total_bytes),
            std::tuple(height, 0.25, 32 * page));
  EXPECT_PRED2(mentions, invalid_because([] { unstick::device_limits(-1); }), "no GPU -1");
  EXPECT_EQ(unstick_device_limits(0, nullptr, sizeof limits), UNSTICK_INVALID_ARGUMENT);
}

TEST(Limits, TheLargestBlockLeavesRoomForItsSharedMemory) {
  const Gpu gpu;
  CUfunction kernel = gpu.kernel("add");
  gpu.fault();
  EXPECT_EQ(unstick::largest_block(kernel), 1024);
  EXPECT_EQ(unstick::largest_block(kernel, 1024), 48);
  EXPECT_PRED2(mentions, invalid_because([&] { unstick::largest_block(kernel, 1 << 20); }), "49,152");
  EXPECT_PRED2(mentions, invalid_because([] { unstick::largest_block(nullptr); }), "null");
}

}  // namespace
}  // namespace scenario
