// A switch that goes wrong at driver call 1, then at call 2, and so on to its last; and what switches leak.

#include <dirent.h>

#include "harness.hpp"

namespace scenario {
namespace {

constexpr CUresult injected = CUDA_ERROR_OUT_OF_MEMORY;

/// Some of everything that is carried.
struct Program {
  Program() {
    const unsigned value = 30;
    CUdeviceptr scale = 0;
    EXPECT_OK(cuCtxEnablePeerAccess(peer.context, 0));
    EXPECT_OK(cuCtxSetLimit(CU_LIMIT_STACK_SIZE, 2048));
    EXPECT_OK(cuMemAlloc(&large, 4 << 20));
    EXPECT_OK(cuMemAllocHost(reinterpret_cast<void**>(&pinned), 4 * sizeof value));
    EXPECT_OK(cuModuleGetGlobal(&scale, nullptr, gpu.module, "scale"));
    EXPECT_OK(cuMemcpyHtoD(scale, &value, sizeof value));
    EXPECT_OK(cuCtxSynchronize());
  }

  /// Uses all of it, and returns the first error. With no error, the results must be right.
  CUresult use() const {
    std::fill_n(pinned, 4, 0);
    const std::vector<std::function<CUresult()>> steps{
        [&] { return launch(read_settings, stream, large); },
        [&] { return cuMemcpyDtoDAsync(large + 8, word, 4, stream); },
        [&] { return cuMemcpyDtoDAsync(large + 12, remote, 4, stream); },
        [&] { return launch(add, stream, remote, 1U, 0U); },
        [&] { return cuMemcpyDtoHAsync(pinned, large, 16, stream); },
        [&] { return cuEventRecord(event, stream); },
        [&] { return cuEventSynchronize(event); }};
    for (const auto& step : steps) {
      if (const CUresult result = step(); result != CUDA_SUCCESS) return result;
    }
    EXPECT_EQ(std::vector(pinned, pinned + 4), (std::vector<unsigned>{30, 7, 11, 22}));
    return CUDA_SUCCESS;
  }

  Gpu peer{1};
  CUdeviceptr remote = new_word(22);
  Gpu gpu;
  CUdeviceptr word = new_word(11);
  CUfunction read_settings = gpu.kernel("read_settings");
  CUfunction add = gpu.kernel("add");
  CUstream stream = new_stream();
  CUevent event = new_event();
  CUdeviceptr large = 0;
  unsigned* pinned = nullptr;
};

enum Outcome { recovered = 10, stuck, past_the_last_call };

/// Handles are rebuilt when first used, so the mishap may strike in any call, and be told by one.
Outcome carry_on(const Program& program) {
  CUresult result = program.use();
  if (result != CUDA_SUCCESS) {
    cuCtxSynchronize();
    result = program.use();
  }
  if (board::disarm()) {
    EXPECT_OK(result);
    return past_the_last_call;
  }
  if (result == CUDA_SUCCESS) return recovered;
  EXPECT_TRUE(result == illegal_address || result == CUDA_ERROR_ASSERT) << name_of(result);
  EXPECT_NE(cuCtxSynchronize(), CUDA_SUCCESS);
  EXPECT_RESULT(program.use(), result);
  EXPECT_TRUE(!report().empty() && !report().back().recovered && !report().back().reason.empty());
  return stuck;
}

void at_every_call(const std::function<Outcome(uint64_t nth)>& attempt) {
  uint64_t nth = 1;
  for (;; ++nth) {
    const int status = in_child([&] { return attempt(nth); });
    if (status == past_the_last_call) break;
    ASSERT_TRUE(status == recovered || status == stuck) << "status " << status << " at call " << nth;
  }
  EXPECT_GT(nth, 20U) << "no switch is that short";
}

TEST(InterruptionsOnSim, ACallOfARecoveryFails) {
  at_every_call([](uint64_t nth) {
    const Program program;
    program.gpu.crash();
    board::fail_call(nth, injected);
    CUresult result = cuCtxSynchronize();
    if (result == injected) result = cuCtxSynchronize();
    EXPECT_RESULT(result, illegal_address);
    return carry_on(program);
  });
}

TEST(InterruptionsOnSim, ASecondFaultLandsInARecovery) {
  at_every_call([](uint64_t nth) {
    const Program program;
    program.gpu.crash();
    board::fault_at_call(nth, CUDA_ERROR_ASSERT);
    EXPECT_NE(cuCtxSynchronize(), CUDA_SUCCESS);
    return carry_on(program);
  });
}

TEST(InterruptionsOnSim, AFaultLandsInADrill) {
  // The program's set-up has four waits.
  set_option("UNSTICK_DRILL", "5");
  at_every_call([](uint64_t nth) {
    const Program program;
    expect_recoveries(0);
    board::fault_at_call(nth, CUDA_ERROR_ASSERT);
    cuCtxSynchronize();
    return carry_on(program);
  });
}

std::vector<int64_t> live_in_driver() {
  using board::Live;
  return {board::count(Live::context),    board::count(Live::object),      board::count(Live::allocation),
          board::count(Live::host_range), board::count(Live::reservation), board::count(Live::mapping)};
}

int open_descriptors() {
  int count = 0;
  DIR* directory = opendir("/proc/self/fd");
  while (readdir(directory) != nullptr) ++count;
  closedir(directory);
  return count;
}

TEST(LeaksOnSim, ARetiredInstanceKeepsNothingOnTheGpu) {
  const Program program;
  const auto fault_and_use = [&] {
    program.gpu.fault();
    EXPECT_OK(program.use());
  };
  fault_and_use();
  const std::vector<int64_t> live = live_in_driver();
  const int descriptors = open_descriptors();
  constexpr int more_faults = 20;
  for (int i = 0; i < more_faults; ++i) fault_and_use();
  EXPECT_EQ(live_in_driver(), live);
  // An instance's file and its socket.
  EXPECT_LE(open_descriptors(), descriptors + 2 * more_faults);

  for (const CUdevice device : {0, 1}) EXPECT_OK(cuDevicePrimaryCtxReset(device));
  for (const auto kind : {board::Live::context, board::Live::object, board::Live::allocation,
                          board::Live::host_range, board::Live::mapping}) {
    EXPECT_EQ(board::count(kind), 0) << static_cast<int>(kind);
  }
}

}  // namespace
}  // namespace scenario
