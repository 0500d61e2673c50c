// The shim as a guest: among threads, across fork, and during exit.

#include <unistd.h>

#include <atomic>
#include <cstdlib>

#include "harness.hpp"

namespace scenario {
namespace {

/// Calls of many kinds, which must be right whenever their wait says so. Returns whether it did.
bool do_one_round(CUfunction fill, CUstream stream, unsigned value) {
  CUdeviceptr word = 0;
  unsigned* pinned = nullptr;
  CUevent event = new_event();
  EXPECT_OK(cuMemAlloc(&word, sizeof value));
  EXPECT_OK(cuMemAllocHost(reinterpret_cast<void**>(&pinned), sizeof value));
  const bool has_run = expect_ok_or_lost(launch(fill, stream, word, 1U, value)) &&
                       expect_ok_or_lost(cuMemcpyDtoHAsync(pinned, word, sizeof value, stream)) &&
                       expect_ok_or_lost(cuEventRecord(event, stream)) &&
                       expect_ok_or_lost(cuStreamSynchronize(stream));
  if (has_run) {
    EXPECT_EQ(*pinned, value);
  }
  EXPECT_OK(cuEventDestroy(event));
  const bool has_freed_pinned = expect_ok_or_lost(cuMemFreeHost(pinned));
  return expect_ok_or_lost(cuMemFree(word)) && has_freed_pinned && has_run;
}

/// Runs `disturb` again and again while other threads work. Returns the most errors that one of them got.
int disturb_busy_threads(const Gpu& gpu, int times, const std::function<void()>& disturb) {
  constexpr int thread_count = 6;
  CUfunction fill = gpu.kernel("fill");
  std::atomic<bool> stop = false;
  std::atomic<unsigned> rounds = 0;
  std::array<int, thread_count> errors{};
  std::vector<std::thread> threads;
  threads.reserve(thread_count);
  for (int i = 0; i < thread_count; ++i) {
    threads.emplace_back([&, i] {
      EXPECT_OK(cuCtxSetCurrent(gpu.context));
      CUstream stream = i == 0 ? CU_STREAM_PER_THREAD : new_stream();
      while (!stop) errors[i] += do_one_round(fill, stream, ++rounds) ? 0 : 1;
    });
  }
  for (int i = 0; i < times; ++i) {
    for (const unsigned enough = rounds + 2 * thread_count; rounds < enough;) std::this_thread::yield();
    disturb();
  }
  stop = true;
  for (std::thread& thread : threads) thread.join();
  return *std::max_element(errors.begin(), errors.end());
}

TEST(Threads, KeepCallingThroughFaults) {
  const Gpu gpu;
  CUstream doomed = new_stream();
  const int faults = is_simulated() ? 30 : 3;
  board::set_lag(2);
  const int most_errors = disturb_busy_threads(gpu, faults, [&] {
    gpu.crash(doomed);
    EXPECT_RESULT(cuStreamSynchronize(doomed), illegal_address);
  });
  EXPECT_LE(most_errors, faults);
  expect_recoveries(faults);
}

TEST(Threads, NeverNoticeDrills) {
  set_option("UNSTICK_DRILL", "20");
  const Gpu gpu;
  CUstream idle = new_stream();
  EXPECT_EQ(disturb_busy_threads(gpu, is_simulated() ? 30 : 5, [&] { EXPECT_OK(cuStreamSynchronize(idle)); }),
            0);
  EXPECT_FALSE(report().empty());
  for (const Reported& drill : report()) EXPECT_TRUE(drill.recovered) << drill.reason;
}

TEST(ThreadsOnSim, ThatAllMeetOneFaultShareOneRecovery) {
  const Gpu gpu;
  gpu.crash();
  std::atomic<bool> go = false;
  std::array<std::thread, 8> threads;
  for (std::thread& thread : threads) {
    thread = std::thread([&] {
      EXPECT_OK(cuCtxSetCurrent(gpu.context));
      go.wait(false);
      EXPECT_RESULT(cuCtxSynchronize(), illegal_address);
      gpu.expect_working();
    });
  }
  go = true;
  go.notify_all();
  for (std::thread& thread : threads) thread.join();
  expect_recoveries(1);
}

TEST(PlainThreadsOnSim, ALibrarysConstructorCanCallCudaWhileAnotherThreadMakesTheFirstCall) {
  std::atomic<bool> is_loading = false;
  std::array<int, 2> versions{};
  const auto constructor = [&] {
    is_loading = true;
    is_loading.notify_one();
    // Lets the other thread get as far as the loader's lock.
    usleep(100'000);
    EXPECT_OK(cuDriverGetVersion(versions.data()));
  };
  std::thread loader([&] { in_constructor(constructor); });
  is_loading.wait(false);
  EXPECT_OK(cuDriverGetVersion(&versions[1]));
  loader.join();
  EXPECT_EQ(versions, (std::array{CUDA_VERSION, CUDA_VERSION}));
}

TEST(OldDriverOnSim, RunsTheProgramUnprotectedAndSaysSoOnce) {
  const Aftermath too_old = until_exit([] {
    set_option("SIM_VERSION", "12060");
    const Gpu gpu = gpu_with("UNSTICK_DRILL", "1");
    gpu.expect_working();
    gpu.fault();
    expect_stuck(illegal_address);
  });
  EXPECT_TRUE(too_old.report.empty());
  EXPECT_EQ(occurrences(too_old.errors, "unstick:"), 1U);
  EXPECT_TRUE(mentions(too_old.errors, "driver is for CUDA 12.6: install one for 12.8"));

  const Gpu oldest = gpu_with("SIM_VERSION", "12080");
  oldest.fault();
  oldest.expect_working();
  expect_recoveries(1);
}

TEST(Fork, AChildCannotUseCudaAndDoesNotHarmItsParent) {
  const Gpu gpu;
  const CUdeviceptr word = new_word(5);
  const int status = in_child([&] {
    CUdeviceptr memory = 0;
    EXPECT_RESULT(cuMemAlloc(&memory, 4), CUDA_ERROR_NOT_INITIALIZED);
    EXPECT_RESULT(cuMemFree(word), CUDA_ERROR_NOT_INITIALIZED);
    EXPECT_RESULT(cuCtxSynchronize(), CUDA_ERROR_NOT_INITIALIZED);
    return 0;
  });
  EXPECT_EQ(status, 0);
  gpu.fault();
  EXPECT_EQ(read_word(word), 5U);
}

TEST(ForkOnSim, AChildForkedBeforeCudaStartsRecoversByItself) {
  int version = 0;
  EXPECT_OK(cuDriverGetVersion(&version));
  const int status = in_child([] {
    const Gpu gpu;
    gpu.fault();
    gpu.expect_working();
    EXPECT_EQ(last_fault().pid, getpid());
    return 0;
  });
  EXPECT_EQ(status, 0);
  Gpu().expect_working();
  expect_recoveries(0);
}

/// Ends the process with status 1 if a clean-up call fails for any reason but the driver's own exit.
struct CleanUp {
  CUstream stream = nullptr;
  CUdeviceptr word = 0;

  ~CleanUp() {
    for (const CUresult result : {cuStreamSynchronize(stream), cuMemFree(word), cuStreamDestroy(stream)}) {
      if (result != CUDA_SUCCESS && result != CUDA_ERROR_DEINITIALIZED) _exit(1);
    }
  }
};

TEST(Exit, DestructorsCanStillCallCuda) {
  const int status = in_child([]() -> int {
    // Made before the first CUDA call, and so destroyed after anything that the call makes.
    static CleanUp of_process;
    thread_local CleanUp of_thread;
    const Gpu gpu;
    for (CleanUp* each : {&of_process, &of_thread}) {
      each->stream = new_stream();
      each->word = new_word();
    }
    gpu.fault();
    remove_report();
    std::exit(testing::Test::HasFailure() ? 1 : 7);
  });
  EXPECT_EQ(status, 7);
}

TEST(ExitOnSim, AFaultFirstMetDuringExitIsNotASuccess) {
  const int status = in_child([]() -> int {
    std::atexit([] {
      const CUresult result = cuCtxSynchronize();
      remove_report();
      _exit(result == illegal_address ? 7 : 1);
    });
    Gpu().crash();
    std::exit(0);
  });
  EXPECT_EQ(status, 7);
}

}  // namespace
}  // namespace scenario
