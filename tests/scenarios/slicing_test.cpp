// Slicing, pacing and fitting. The simulator's events time only what work is meant to last, so which launches
// are sliced doesn't depend on the host's speed.

#include <atomic>
#include <random>

#include "harness.hpp"

namespace scenario {
namespace {

using Runs = std::vector<unsigned>;

constexpr unsigned full_block = 1024;
constexpr unsigned full_wave = 2 * 132;  // Of such blocks.
constexpr unsigned wide = 12 * full_wave;
constexpr int64_t millisecond = 1'000'000;

std::atomic<int64_t> slices_launched = 0;

int64_t slices() { return slices_launched.load(std::memory_order_relaxed); }

/// Only a rewritten kernel has this parameter.
void count_slice(std::string_view parameter) {
  if (parameter == "unstick_slice") slices_launched.fetch_add(1, std::memory_order_relaxed);
}

/// A program that has loaded wide_kernels.cu. By default a `wide` launch lasts one and a half budgets.
struct Signing {
  /// With a null budget the option is not given.
  explicit Signing(const char* budget = "4ms")
      : gpu(budget != nullptr ? gpu_with("UNSTICK_SLICE", budget) : Gpu()) {
    board::observe_parameters(count_slice);
    EXPECT_OK(cuModuleLoadData(&module, kernels_ptx("wide_kernels").c_str()));
    EXPECT_OK(cuModuleGetFunction(&function, module, "sign_journal"));
    EXPECT_OK(cuMemAlloc(&journal, page));
    EXPECT_OK(cuMemsetD32(journal, 0, 1));
    EXPECT_OK(cuCtxSynchronize());
  }

  CUresult run(Shape grid = {wide, 1, 1}, unsigned threads = full_block, unsigned shared = 0) {
    std::array<void*, 2> arguments{&journal, &each_wave};
    return cuLaunchKernel(function, grid[0], grid[1], grid[2], threads, 1, 1, shared, stream,
                          arguments.data(), nullptr);
  }

  /// Empties the journal, which must hold only runs of blocks that count up from 0, and gives their lengths.
  Runs take_runs() const {
    EXPECT_OK(cuStreamSynchronize(stream));
    std::vector<unsigned> words(1 + read_word(journal));
    EXPECT_OK(cuMemcpyDtoH(words.data(), journal, words.size() * sizeof(unsigned)));
    EXPECT_OK(cuMemsetD32Async(journal, 0, 1, stream));
    Runs runs;
    for (size_t i = 1; i < words.size(); ++i) {
      if (words[i] == 0 || runs.empty()) runs.push_back(0);
      if (words[i] == runs.back()++) continue;
      ADD_FAILURE() << "block " << words[i] << " ran in place of block " << runs.back() - 1;
      break;
    }
    return runs;
  }

  /// Expects each block to run once, in order.
  int64_t slices_for(Shape grid = {wide, 1, 1}) {
    const int64_t before = slices();
    EXPECT_OK(run(grid));
    EXPECT_EQ(take_runs(), Runs{grid[0] * grid[1] * grid[2]});
    return slices() - before;
  }

  void set_bad_block(unsigned block) const {
    CUdeviceptr constant = 0;
    EXPECT_OK(cuModuleGetGlobal(&constant, nullptr, module, "bad_block"));
    EXPECT_OK(cuMemcpyHtoD(constant, &block, sizeof block));
    EXPECT_OK(cuStreamSynchronize(nullptr));
  }

  Gpu gpu;
  CUstream stream = new_stream();
  CUmodule module = nullptr;
  CUfunction function = nullptr;
  CUdeviceptr journal = 0;
  int64_t each_wave = millisecond / 2;
};

TEST(SlicingOnSim, RunsEachBlockOnceAndInOrderInWholeWaves) {
  Signing program;
  std::mt19937 random(1);
  const auto up_to = [&](unsigned most) { return static_cast<unsigned>(1 + random() % most); };
  for (unsigned round = 0; round < 15 / thinning; ++round) {
    Shape grid{up_to(30), up_to(30), up_to(30)};
    grid[round % 3] = 1;
    grid[round % 3] = (wide + up_to(wide)) / (grid[0] * grid[1] * grid[2]) + 1;
    SCOPED_TRACE(testing::PrintToString(grid));
    const int64_t part_waves = board::count(board::Live::part_wave);
    EXPECT_GT(program.slices_for(grid), 2);
    EXPECT_EQ(board::count(board::Live::part_wave) - part_waves,
              grid[0] * grid[1] * grid[2] % full_wave != 0 ? 1 : 0);
  }
  EXPECT_TRUE(report().empty());
}

TEST(SlicingOnSim, AKernelKnownToBeShortRunsAsItIsUntilItsGridOrArgumentGrows) {
  Signing program("20ms");
  EXPECT_GT(program.slices_for(), 1);
  EXPECT_EQ(program.slices_for(), 0);
  EXPECT_GT(program.slices_for({wide, 4, 1}), 1);
  program.each_wave *= 4;
  EXPECT_GT(program.slices_for(), 1);
}

TEST(SlicingOnSim, OneWaveStaysWholeAndIsReportedOnce) {
  Signing program;
  program.each_wave = 6 * millisecond;
  for (int i = 0; i < 3; ++i) EXPECT_EQ(program.slices_for({full_wave, 1, 1}), 0);
  const Reported event = only("not_sliced");
  EXPECT_EQ(event.kernel, "sign_journal");
  EXPECT_EQ(event["cause"], "one_wave");
  EXPECT_GT(std::stod(event["ran_ms"]), std::stod(event["slice_ms"]));
}

TEST(SlicingOnSim, AKernelThatOutlastsTheDeadlineFinishes) {
  set_option("UNSTICK_DEADLINE", "500ms");
  Signing program("50ms");
  program.each_wave = 20 * millisecond;
  EXPECT_GT(program.slices_for({full_wave, 33, 1}), 1);
  EXPECT_TRUE(report().empty());
}

TEST(SlicingOnSim, AFaultInAMiddleSliceIsToldOnce) {
  Signing program;
  program.set_bad_block(wide / 2 + 7);
  EXPECT_OK(program.run());
  EXPECT_RESULT(cuStreamSynchronize(program.stream), illegal_address);
  EXPECT_EQ(program.take_runs(), Runs{wide / 2 + 7});
  EXPECT_GT(slices(), 1);
  EXPECT_EQ(only("fault").kernel, "sign_journal");

  program.set_bad_block(wide);
  EXPECT_GT(program.slices_for(), 1);
  expect_recoveries(1);
}

TEST(SlicingOnSim, AFaultInASliceIsNotPutDownToTheLaunchBefore) {
  Signing program;
  const CUdeviceptr word = new_word();
  program.set_bad_block(wide / 2 + 7);
  EXPECT_OK(program.gpu.run("add", program.stream, word, 1U, 1U));
  EXPECT_OK(program.run());
  EXPECT_RESULT(cuStreamSynchronize(program.stream), illegal_address);
  EXPECT_EQ(only("fault").suspects, (std::vector<std::string>{"sign_journal"}));
}

TEST(SlicingOnSim, GoesOnAfterADrill) {
  set_option("UNSTICK_DRILL", "2");
  Signing program;
  EXPECT_GT(program.slices_for(), 1);
  const size_t drills = switches().size();
  EXPECT_OK(cuCtxSynchronize());
  EXPECT_OK(cuCtxSynchronize());
  expect_recoveries(drills + 1);
  EXPECT_GT(program.slices_for(), 1);
}

TEST(SlicingOnSim, GoesOnAfterAReset) {
  EXPECT_GT(Signing().slices_for(), 1);
  EXPECT_OK(cuDevicePrimaryCtxReset(0));
  EXPECT_GT(Signing().slices_for(), 1);
}

TEST(SlicingOnSim, WorkBehindALostLaunchIsDropped) {
  Signing program;
  program.gpu.crash_now(program.stream);
  // The first finds the fault, and the second a stream that is known to have lost work.
  EXPECT_OK(program.run());
  EXPECT_OK(program.run());
  EXPECT_RESULT(cuStreamSynchronize(program.stream), illegal_address);
  EXPECT_EQ(program.take_runs(), Runs());
  EXPECT_EQ(slices(), 0);
  EXPECT_GT(program.slices_for(), 1);
}

TEST(SlicingOnSim, AnotherThreadsLaunchDoesNotGetBetweenSlices) {
  Signing program;
  for (const unsigned blocks : {1U, wide}) {
    const int64_t before = slices();
    std::thread other([&] {
      EXPECT_OK(cuCtxSetCurrent(program.gpu.context));
      EXPECT_TRUE(eventually([&] { return slices() > before; }));
      EXPECT_OK(program.run({blocks, 1, 1}));
    });
    EXPECT_OK(program.run({wide, 6, 1}));
    other.join();
    EXPECT_EQ(program.take_runs(), (Runs{6 * wide, blocks}));
  }
}

TEST(SlicingOnSim, ReturnsBehindAHostFunctionThatWaitsForTheProgram) {
  static std::atomic<bool> has_returned = false;
  Signing program;
  const int64_t before = program.slices_for();
  const auto wait = [](void*) { EXPECT_TRUE(eventually([] { return has_returned.load(); })); };
  EXPECT_OK(cuLaunchHostFunc(program.stream, wait, nullptr));
  for (int i = 0; i < 2; ++i) EXPECT_OK(program.run());
  has_returned = true;
  EXPECT_EQ(program.take_runs(), (Runs{wide, wide}));
  EXPECT_GT(slices(), before + 2);
}

TEST(SlicingOnSim, IsOnByDefaultOnlyUnderAWatchdog) {
  const auto is_sliced = [](const char* watchdog, const char* budget) {
    return in_child([=] {
      set_option("SIM_WATCHDOG", watchdog);
      return Signing(budget).slices_for() > 1 ? 2 : 0;
    });
  };
  EXPECT_EQ(is_sliced("1", nullptr), 2);
  EXPECT_EQ(is_sliced("1", "off"), 0);
  EXPECT_EQ(is_sliced("0", nullptr), 0);
}

TEST(SlicingOnSim, WhatTheDriverRefusesIsStillRefused) {
  Signing program;
  EXPECT_RESULT(program.run({1, 65536, 1}), invalid_value);
  EXPECT_RESULT(program.run({1, 1, 65536}), invalid_value);
  EXPECT_RESULT(program.run({1U << 31, 1, 1}), invalid_value);
  EXPECT_RESULT(program.run({wide, 0, 1}), invalid_value);
  EXPECT_RESULT(program.run({wide, 1, 1}, 2 * full_block), invalid_value);
  EXPECT_RESULT(program.run({wide, 1, 1}, full_block, 64 << 10), invalid_value);
  EXPECT_EQ(program.take_runs(), Runs());
  EXPECT_EQ(report().size(), 6U);
  for (const Reported& event : report()) EXPECT_EQ(event.event, "launch_refused");
}

TEST(SlicingOnSim, TheSecondModuleIsLoadedOnceAndGoesWithTheFirst) {
  Signing program;
  const int64_t modules = board::count(board::Live::module);
  for (int i = 0; i < 2; ++i) EXPECT_GT(program.slices_for(), 1);
  EXPECT_EQ(board::count(board::Live::module), modules + 1);
  EXPECT_OK(cuModuleUnload(program.module));
  EXPECT_EQ(board::count(board::Live::module), modules - 1);
}

TEST(PacingOnSim, NoMoreThanABudgetOfWorkIsQueued) {
  Signing program("250ms");
  program.each_wave = 30 * millisecond;
  for (int i = 0; i < 12; ++i) {
    EXPECT_OK(program.run({1, 1, 1}));
    EXPECT_LE(board::count(board::Live::unfinished_kernel), 250 / 30);
  }
  EXPECT_EQ(program.take_runs(), Runs(12, 1));
}

struct FittingOnSim : testing::TestWithParam<const char*> {
  FittingOnSim() { set_option("UNSTICK_FIT", "1"); }
};

INSTANTIATE_TEST_SUITE_P(, FittingOnSim, testing::Values("off", "4ms"),
                         [](const auto& budget) { return std::string("slice_") + budget.param; });

TEST_P(FittingOnSim, CompilesAgainWithFewerRegisters) {
  Signing program(GetParam());
  CUfunction function = nullptr;
  EXPECT_OK(cuModuleLoadData(&program.module, kernels_ptx("greedy_kernels").c_str()));
  EXPECT_OK(cuModuleGetFunction(&function, program.module, "poke_through_registers"));
  unsigned value = 7;
  std::array<void*, 2> arguments{&program.journal, &value};
  EXPECT_OK(cuLaunchKernel(function, 1, 1, 1, full_block, 1, 1, 0, nullptr, arguments.data(), nullptr));
  EXPECT_EQ(read_word(program.journal), value);
  EXPECT_EQ(only("launch_fitted")["cause"], "registers");
  EXPECT_PRED2(mentions, only("launch_fitted")["action"], "64 registers");
}

TEST_P(FittingOnSim, OptsInToSharedMemoryThatTheDeviceHas) {
  Signing program(GetParam());
  EXPECT_OK(program.run({wide, 1, 1}, full_block, 64 << 10));
  EXPECT_RESULT(program.run({wide, 1, 1}, full_block, 300 << 10), invalid_value);
  EXPECT_EQ(program.take_runs(), Runs{wide});
  EXPECT_EQ(only("launch_fitted")["cause"], "shared_memory");
  EXPECT_EQ(only("launch_refused")["cause"], "shared_memory");
}

TEST_P(FittingOnSim, RunsAGridThatIsTooTall) {
  Signing program(GetParam());
  program.each_wave = 0;
  EXPECT_GT(program.slices_for({1, 65537, 1}), 0);
  EXPECT_EQ(only("launch_fitted")["cause"], "grid_size");
}

TEST(SlicingOnSim, ALaunchThatRanInPartFailsTheNextWait) {
  Signing program;
  program.slices_for();
  bool has_run_in_part = false;
  for (uint64_t call = 1; !has_run_in_part && call < 200; ++call) {
    board::fail_call(call, invalid_value);
    const CUresult launched = program.run();
    board::disarm();
    const CUresult waited = cuStreamSynchronize(program.stream);
    const Runs runs = program.take_runs();
    has_run_in_part = !runs.empty() && runs != Runs{wide};
    EXPECT_TRUE(!runs.empty() || launched != CUDA_SUCCESS);
    EXPECT_RESULT(waited, has_run_in_part ? CUDA_ERROR_UNKNOWN : CUDA_SUCCESS);
  }
  EXPECT_TRUE(has_run_in_part);
}

TEST(SlicingOnSim, NothingRunsBehindAPartialLaunchUntilItsErrorIsSeen) {
  Signing program;
  CUstream other = new_stream();
  const CUdeviceptr word = new_word();
  CUgraphExec graph =
      instantiate(capture(other, [&] { EXPECT_OK(program.gpu.run("add", other, word, 1U, 1U)); }));
  for (int round = 0; round < 2; ++round) {
    SCOPED_TRACE(round);
    program.slices_for();
    board::hold_next("cuLaunchKernel", [] { board::fail_next("cuLaunchKernel", invalid_value); });
    ASSERT_EQ(program.run(), CUDA_ERROR_UNKNOWN);
    EXPECT_RESULT(cuGraphLaunch(graph, program.stream), CUDA_ERROR_UNKNOWN);
    program.take_runs();
  }
  EXPECT_EQ(read_word(word), 0U);
}

}  // namespace
}  // namespace scenario
