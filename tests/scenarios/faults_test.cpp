// Each kind of fault, what is said about it, and the options that change what happens next.

#include <unistd.h>

#include <algorithm>

#include "harness.hpp"

namespace scenario {
namespace {

struct Cause {
  const char* name;
  CUresult (*queue)(const Gpu& gpu, CUdeviceptr word);
  std::vector<CUresult> errors;
};

using KernelFault = testing::TestWithParam<Cause>;

TEST_P(KernelFault, IsToldOnceAndTheProgramGoesOn) {
  const Gpu gpu;
  const CUdeviceptr word = new_word(5);
  EXPECT_OK(GetParam().queue(gpu, word));
  const CUresult error = cuCtxSynchronize();
  EXPECT_EQ(std::count(GetParam().errors.begin(), GetParam().errors.end(), error), 1) << name_of(error);
  EXPECT_OK(cuCtxSynchronize());
  EXPECT_EQ(read_word(word), 5U);
  gpu.expect_working();
  expect_recoveries(1);
  EXPECT_EQ(last_fault().error, name_of(error));
}

INSTANTIATE_TEST_SUITE_P(
    , KernelFault,
    testing::Values(Cause{"illegal_address",
                          [](const Gpu& gpu, CUdeviceptr) { return gpu.run(poke, nullptr, nowhere, 1U); },
                          {illegal_address}},
                    Cause{
                        "misaligned",
                        [](const Gpu& gpu, CUdeviceptr word) { return gpu.run(poke, nullptr, word + 5, 1U); },
                        {CUDA_ERROR_MISALIGNED_ADDRESS}},
                    Cause{"assert",
                          [](const Gpu& gpu, CUdeviceptr) { return gpu.run("insist", nullptr, 0U); },
                          {CUDA_ERROR_ASSERT}},
                    // Which one depends on the GPU.
                    Cause{"trap",
                          [](const Gpu& gpu, CUdeviceptr) { return gpu.run("give_up", nullptr); },
                          {CUDA_ERROR_LAUNCH_FAILED, CUDA_ERROR_ILLEGAL_INSTRUCTION}}),
    ByName());

TEST(FaultsOnSim, EveryStickyErrorOfAKernelIsRecovered) {
  const Gpu gpu;
  const CUdeviceptr word = new_word();
  unsigned faults = 0;
  for (const CUresult error :
       {CUDA_ERROR_ILLEGAL_ADDRESS, CUDA_ERROR_LAUNCH_TIMEOUT, CUDA_ERROR_ASSERT,
        CUDA_ERROR_HARDWARE_STACK_ERROR, CUDA_ERROR_ILLEGAL_INSTRUCTION, CUDA_ERROR_MISALIGNED_ADDRESS,
        CUDA_ERROR_INVALID_ADDRESS_SPACE, CUDA_ERROR_INVALID_PC, CUDA_ERROR_LAUNCH_FAILED,
        CUDA_ERROR_TENSOR_MEMORY_LEAK}) {
    EXPECT_OK(gpu.run("add", nullptr, word, 1U, 1000U));
    board::raise(error);
    EXPECT_RESULT(cuCtxSynchronize(), error);
    EXPECT_EQ(last_fault().error, name_of(error));
    EXPECT_OK(gpu.run("add", nullptr, word, 1U, 1U));
    EXPECT_EQ(read_word(word), ++faults);
  }
  expect_recoveries(faults);
}

TEST(FaultsOnSim, HardwareErrorsAreReportedAndStay) {
  for (const CUresult error :
       {CUDA_ERROR_ECC_UNCORRECTABLE, CUDA_ERROR_NVLINK_UNCORRECTABLE, CUDA_ERROR_CONTAINED}) {
    const int status = in_child([error] {
      const Gpu gpu;
      board::raise(error);
      expect_stuck(error);
      EXPECT_EQ(report().size(), 1U);
      EXPECT_EQ(last_fault().error, name_of(error));
      EXPECT_FALSE(last_fault().recovered);
      EXPECT_EQ(board::count(board::Live::start), 1);
      return 0;
    });
    EXPECT_EQ(status, 0) << error;
  }
}

TEST(PlainErrorsOnSim, AnOrdinaryErrorIsPassedOnAndStartsNothing) {
  const Gpu gpu;
  CUstream stream = nullptr;
  board::fail_next("cuStreamCreate", CUDA_ERROR_OPERATING_SYSTEM);
  EXPECT_RESULT(cuStreamCreate(&stream, 0), CUDA_ERROR_OPERATING_SYSTEM);
  gpu.expect_working();
  expect_recoveries(0);
}

TEST(Report, NamesTheOnlyUnfinishedKernel) {
  const Gpu gpu;
  gpu.expect_working();
  testing::internal::CaptureStderr();
  gpu.fault();
  const std::string paragraph = testing::internal::GetCapturedStderr();
  EXPECT_PRED2(mentions, paragraph, "unstick: illegal memory access on GPU 0 (CUDA_ERROR_ILLEGAL_ADDRESS)\n");
  EXPECT_PRED2(mentions, paragraph, "scenario::poke  grid");
  EXPECT_PRED2(mentions, paragraph, "recovered");
  EXPECT_EQ(last_fault().kernel, poke_demangled);
  EXPECT_EQ(last_fault().pid, getpid());
}

TEST(ReportOnSim, ListsSuspectsWhenSeveralKernelsWereUnfinished) {
  const Gpu gpu;
  gpu.expect_working();
  // A kernel's first launch has markers of its own.
  EXPECT_OK(gpu.run("fill", nullptr, new_word(), 1U, 1U));
  EXPECT_OK(gpu.run(poke, nullptr, new_word(), 1U));
  EXPECT_OK(gpu.run("fill", nullptr, new_word(), 1U, 1U));
  gpu.fault();
  EXPECT_EQ(last_fault().kernel, "");
  EXPECT_EQ(last_fault().suspects, (std::vector<std::string>{"fill", poke_demangled}));
}

TEST(Options, PastMaxRecoveriesTheErrorStaysUntilAReset) {
  set_option("UNSTICK_MAX_RECOVERIES", "1");
  const Gpu gpu;
  gpu.fault();
  gpu.expect_working();
  gpu.fault();
  expect_stuck(illegal_address);
  expect_declined("max-recoveries");
  EXPECT_OK(cuDevicePrimaryCtxReset(0));
  Gpu().expect_working();
}

TEST(OptionsOnSim, ExitIfStuckEndsOnlyAProgramThatIsStuck) {
  set_option("UNSTICK_EXIT_IF_STUCK", "1");
  const auto fault_with = [](bool is_declined) {
    const Gpu gpu;
    if (is_declined) new_managed();
    gpu.fault();
    return 0;
  };
  EXPECT_EQ(in_child([&] { return fault_with(false); }), 0);
  EXPECT_EQ(in_child([&] { return fault_with(true); }), 75);
}

TEST(Options, AllowResetGivesUpOnlyTheHeapAndSaysSo) {
  set_option("UNSTICK_ALLOW_RESET", "1");
  const Gpu gpu;
  const CUdeviceptr word = new_word();
  EXPECT_OK(gpu.run("poke_through_heap", nullptr, word, 9U));
  EXPECT_OK(gpu.run("count_launch", nullptr, word));
  EXPECT_OK(gpu.run("count_launch", nullptr, word));
  gpu.fault();
  EXPECT_OK(gpu.run("count_launch", nullptr, word));
  EXPECT_EQ(read_word(word), 3U);
  expect_recoveries(1);
  ASSERT_EQ(last_fault().reset.size(), 1U);
  EXPECT_PRED2(mentions, last_fault().reset[0], "device heap");
}

TEST(Options, ADrillFollowsEveryNthGoodWaitAndLosesNothing) {
  set_option("UNSTICK_DRILL", "3");
  const Gpu gpu;
  CUstream unwaited = new_stream();
  const CUdeviceptr word = new_word();
  for (size_t waits = 2; waits <= 7; ++waits) {
    EXPECT_OK(gpu.run("add", unwaited, word, 1U, 1U));
    EXPECT_OK(cuStreamSynchronize(nullptr));
    expect_recoveries(waits / 3);
  }
  EXPECT_OK(cuStreamSynchronize(unwaited));
  EXPECT_EQ(read_word(word), 6U);
  for (const Reported& event : report()) EXPECT_EQ(event.event, "drill");
}

TEST(Options, ADrillIsSkippedDuringACapture) {
  set_option("UNSTICK_DRILL", "1");
  const Gpu gpu;
  CUstream captured = new_stream();
  CUgraph graph = nullptr;
  EXPECT_OK(cuStreamBeginCapture(captured, CU_STREAM_CAPTURE_MODE_RELAXED));
  EXPECT_OK(cuStreamSynchronize(new_stream()));
  EXPECT_OK(cuStreamEndCapture(captured, &graph));
  ASSERT_EQ(report().size(), 1U);
  EXPECT_FALSE(report()[0].recovered);
  EXPECT_PRED2(mentions, report()[0].reason, "stream capture");
}

TEST(OptionsOnSim, AFaultThatADrillRunsIntoIsStillTold) {
  set_option("UNSTICK_DRILL", "1");
  const Gpu gpu;
  CUstream doomed = new_stream();
  gpu.crash(doomed);
  EXPECT_OK(cuStreamSynchronize(new_stream()));
  EXPECT_RESULT(cuStreamSynchronize(doomed), illegal_address);
  gpu.expect_working();
}

TEST(BareOnSim, AFaultOutlastsAResetAndSpreadsToEveryDevice) {
  const Gpu other(1);
  Gpu gpu;
  gpu.fault();
  expect_stuck(illegal_address);
  EXPECT_OK(cuDevicePrimaryCtxReset(0));
  EXPECT_OK(cuDevicePrimaryCtxRetain(&gpu.context, 0));
  expect_stuck(illegal_address);
  EXPECT_OK(cuCtxSetCurrent(other.context));
  expect_stuck(illegal_address);
}

}  // namespace
}  // namespace scenario
