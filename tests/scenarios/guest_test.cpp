// What the rest of the process must not notice of the shim: in its environment, descriptors, heap and output.

#include <dlfcn.h>
#include <malloc.h>

#include <csignal>
#include <filesystem>

#include "library.hpp"

namespace scenario {
namespace {

TEST(Environment, AChangeAfterTheStartDoesNotReachANewInstance) {
  const Gpu gpu;
  const CUdeviceptr word = new_word(5);
  set_option("CUDA_VISIBLE_DEVICES", "");
  for (int i = 0; i < 2; ++i) gpu.fault();
  expect_recoveries(2);
  EXPECT_EQ(read_word(word), 5U);
  EXPECT_STREQ(std::getenv("CUDA_VISIBLE_DEVICES"), "");
}

int descriptors_of_simulated_memory() {
  int count = 0;
  std::error_code ignored;
  for (const auto& each : std::filesystem::directory_iterator("/proc/self/fd"))
    count += mentions(std::filesystem::read_symlink(each, ignored), "simulated-gpu") ? 1 : 0;
  return count;
}

TEST(ForkOnSim, AChildHasNoneOfTheDescriptorsThatASwitchExported) {
  const Gpu gpu;
  const CUdeviceptr word = new_word(5);
  const int drivers_own = descriptors_of_simulated_memory();
  gpu.fault();
  // Once the first instance has been retired, only the exported ones are left.
  EXPECT_TRUE(eventually([&] { return descriptors_of_simulated_memory() == drivers_own; }));
  EXPECT_GT(drivers_own, 0);
  EXPECT_EQ(in_child(descriptors_of_simulated_memory), 0);
  gpu.fault();
  EXPECT_EQ(read_word(word), 5U);
}

TEST(Fork, MemoryThatTheParentFreesIsFreeWhileAChildLives) {
  const Gpu gpu;
  // Large, so that other processes on the GPU don't hide it.
  const size_t size = free_memory() / 8;
  CUdeviceptr buffer = 0;
  EXPECT_OK(cuMemAlloc(&buffer, size));
  gpu.fault();
  const pid_t child = start_child([] { return pause(); });
  const size_t before = free_memory();
  EXPECT_OK(cuMemFree(buffer));
  EXPECT_TRUE(eventually([&] { return free_memory() >= before + size / 2; }));
  kill(child, SIGKILL);
  EXPECT_EQ(finish_child(child), -SIGKILL);
}

TEST(PlainContextsOnSim, ThatAreMadeAndDestroyedLeaveNothing) {
  Gpu gpu;
  const auto cycle = [&](int times) {
    for (int i = 0; i < times; ++i) {
      new_context();
      gpu.load();
      EXPECT_OK(gpu.run("fill", CU_STREAM_PER_THREAD, new_word(), 1U, 1U));
      EXPECT_OK(cuEventRecord(new_event(), new_stream()));
      EXPECT_OK(cuCtxDestroy(gpu.context));
    }
    return static_cast<int64_t>(mallinfo2().uordblks);
  };
  // The bounded logs fill up first.
  const int64_t before = cycle(600 / thinning);
  EXPECT_LT(cycle(600 / thinning) - before, 600 * 24);
}

TEST(Contexts, ANewOneInheritsNothingOfADestroyedOne) {
  Gpu gpu;
  CUcontext first = new_context(CU_CTX_SCHED_YIELD);
  size_t usual = 0;
  EXPECT_OK(cuCtxGetLimit(&usual, CU_LIMIT_STACK_SIZE));
  EXPECT_OK(cuCtxSetLimit(CU_LIMIT_STACK_SIZE, 2 * usual));
  EXPECT_OK(cuCtxDestroy(first));
  new_context(CU_CTX_SCHED_SPIN);
  gpu.load();
  const CUdeviceptr word = new_word(5);
  gpu.fault();
  size_t stack = 0;
  unsigned flags = 0;
  EXPECT_EQ(current_context(), gpu.context);
  EXPECT_OK(cuCtxGetLimit(&stack, CU_LIMIT_STACK_SIZE));
  EXPECT_OK(cuCtxGetFlags(&flags));
  EXPECT_EQ(stack, usual);
  EXPECT_EQ(flags & CU_CTX_SCHED_MASK, CU_CTX_SCHED_SPIN);
  EXPECT_EQ(read_word(word), 5U);
}

TEST(ContextsOnSim, AThreadThatStillHasADestroyedOneIsNotGivenANewOne) {
  Gpu gpu;
  CUcontext doomed = new_context();
  Worker holder(doomed);
  EXPECT_OK(cuCtxDestroy(doomed));
  new_context();
  gpu.load();
  gpu.fault();
  holder.run([] { EXPECT_EQ(current_context(), nullptr); });
}

TEST(OutputOnSim, AClosedStderrEndsNothingAndLeavesSignalsAsTheyWere) {
  const int status = in_child([] {
    std::array<int, 2> ends{};
    EXPECT_EQ(pipe(ends.data()), 0);
    close(ends[0]);
    dup2(ends[1], STDERR_FILENO);
    std::signal(SIGPIPE, SIG_DFL);
    const Gpu gpu;
    gpu.fault();
    expect_recoveries(1);
    sigset_t blocked;
    pthread_sigmask(SIG_BLOCK, nullptr, &blocked);
    EXPECT_EQ(sigismember(&blocked, SIGPIPE), 0);
    EXPECT_EQ(std::signal(SIGPIPE, SIG_DFL), SIG_DFL);

    // A signal that is pending for the program stays its own.
    sigaddset(&blocked, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &blocked, nullptr);
    raise(SIGPIPE);
    gpu.fault();
    sigset_t pending;
    sigpending(&pending);
    EXPECT_EQ(sigismember(&pending, SIGPIPE), 1);
    return 0;
  });
  EXPECT_EQ(status, 0);
}

TEST(FaultsOnSim, ErrorsFromOutsideTheGpuAreDescribedAndOutlastAReset) {
  for (const auto& each : {std::pair(CUDA_ERROR_MPS_CLIENT_TERMINATED, "termination by the MPS server"),
                           std::pair(CUDA_ERROR_EXTERNAL_DEVICE, "error of an external device")}) {
    const Aftermath left = until_exit([&] {
      const Gpu gpu;
      board::raise(each.first);
      expect_stuck(each.first);
      cuDevicePrimaryCtxReset(0);
      EXPECT_EQ(unstick_health(nullptr), UNSTICK_STATE_STUCK);
      EXPECT_EQ(board::count(board::Live::start), 1);
    });
    ASSERT_EQ(left.report.size(), 1U);
    EXPECT_FALSE(left.report[0].recovered);
    EXPECT_PRED2(mentions, left.errors, each.second);
  }
}

TEST(PlainErrorsOnSim, AnExternalDevicesErrorAboutOneCallIsOnlyPassedOn) {
  const Gpu gpu;
  CUstream stream = nullptr;
  board::fail_next("cuStreamCreate", CUDA_ERROR_EXTERNAL_DEVICE);
  EXPECT_RESULT(cuStreamCreate(&stream, 0), CUDA_ERROR_EXTERNAL_DEVICE);
  gpu.expect_working();
  EXPECT_TRUE(report().empty());
}

constexpr const char* working_again = "has a working GPU again";

void get_stuck() { gpu_with("UNSTICK_MAX_RECOVERIES", "0").fault(); }

TEST(RestartOnSim, IsNeitherMadeNorAnnouncedForAProgramThatEnds) {
  const Aftermath left = until_exit([] {
    get_stuck();
    EXPECT_OK(cuDevicePrimaryCtxRelease(0));
    EXPECT_OK(cuCtxSetCurrent(nullptr));
    EXPECT_EQ(board::count(board::Live::start), 1);
  });
  EXPECT_FALSE(mentions(left.errors, working_again));
}

TEST(RestartOnSim, IsNotMadeByExitHandlers) {
  const Aftermath left = until_exit([] {
    std::atexit([] {
      cuDevicePrimaryCtxRelease(0);
      cuCtxSynchronize();
      cuDevicePrimaryCtxRelease(1);
      if (board::count(board::Live::start) != 1) _exit(1);
    });
    set_option("UNSTICK_MAX_RECOVERIES", "0");
    const Gpu second(1);
    get_stuck();
  });
  EXPECT_FALSE(mentions(left.errors, working_again));
}

TEST(Restart, IsAnnouncedOnceToAProgramThatGoesOn) {
  const Aftermath left = until_exit([] {
    get_stuck();
    EXPECT_OK(cuDevicePrimaryCtxReset(0));
    EXPECT_EQ(unstick_health(nullptr), UNSTICK_STATE_READY);
    Gpu().expect_working();
  });
  EXPECT_EQ(occurrences(left.errors, working_again), 1U);
}

void look_up_kernel_without_code() {
  const char* ptx =
      ".version 9.0\n.target sm_120\n.address_size 64\n.visible .entry give_up()\n{\ntrap;\n}\n";
  CUlibrary library = nullptr;
  CUkernel kernel = nullptr;
  EXPECT_OK(cuLibraryLoadData(&library, ptx, nullptr, nullptr, 0, nullptr, nullptr, 0));
  EXPECT_RESULT(cuLibraryGetKernel(&kernel, library, "give_up"), CUDA_ERROR_NO_BINARY_FOR_GPU);
}

TEST(OutputOnSim, ALookUpThatFailsIsReportedOnlyIfItIsTheProgramsOwn) {
  const Gpu gpu;
  testing::internal::CaptureStderr();
  in_nccl(look_up_kernel_without_code);
  EXPECT_EQ(testing::internal::GetCapturedStderr(), "");
  EXPECT_TRUE(report().empty());

  look_up_kernel_without_code();
  EXPECT_EQ(only("launch_refused")["cause"], "no_code");
}

TEST(OldRuntimeOnSim, IsAnnouncedOnceAndDeclinesByName) {
  const Aftermath left = until_exit([] {
    const Gpu gpu;
    void* function = nullptr;
    EXPECT_OK(cuGetProcAddress("cuGetExportTable", &function, 3000, 0, nullptr));
    const auto first_version = reinterpret_cast<CUresult (*)(const char*, void**, int, cuuint64_t)>(
        dlsym(RTLD_DEFAULT, "cuGetProcAddress"));
    EXPECT_OK(first_version("cuInit", &function, 2000, 0));
    EXPECT_EQ(unstick_health(nullptr), UNSTICK_STATE_READY);

    for (int i = 0; i < 2; ++i) EXPECT_OK(first_version("cuGetExportTable", &function, 3000, 0));
    EXPECT_EQ(unstick_health(nullptr), UNSTICK_STATE_UNPROTECTED);
    EXPECT_PRED2(mentions, unstick_error_message(), "CUDA 11 runtime");
    gpu.expect_working();
    gpu.fault();
    expect_stuck(illegal_address);
    expect_declined("CUDA 11 runtime");
  });
  EXPECT_EQ(occurrences(left.errors, "is not protected"), 1U);
}

}  // namespace
}  // namespace scenario
