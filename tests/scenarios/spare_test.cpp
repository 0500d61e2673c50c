// The spare: a successor that is made ready ahead of time, under --spare or after a fault.

#include "harness.hpp"

namespace scenario {
namespace {

/// Starts with a spare that has a context, and the module that the program has used.
class SpareOnSim : public testing::Test {
 protected:
  SpareOnSim() {
    set_option("UNSTICK_SPARE", "1");
    gpu.emplace().expect_working();
    EXPECT_TRUE(eventually(
        [] { return board::count(board::Live::context) == 2 && board::count(board::Live::module) == 2; }));
  }

  std::optional<Gpu> gpu;
};

TEST_F(SpareOnSim, TakesOverWithNoStartOfItsOwn) {
  const CUdeviceptr word = new_word(5);
  board::fail_next("cuInit", CUDA_ERROR_OUT_OF_MEMORY);
  board::fail_next("cuModuleLoad", CUDA_ERROR_OUT_OF_MEMORY);
  gpu->fault();
  gpu->expect_working();
  EXPECT_EQ(read_word(word), 5U);
  expect_recoveries(1);
}

TEST_F(SpareOnSim, FollowsAModuleThatIsReplaced) {
  std::string text = kernels_ptx();
  const std::string old_value = "scale = 3";
  text.replace(text.find(old_value), old_value.size(), "scale = 4");
  EXPECT_OK(cuModuleUnload(gpu->module));
  EXPECT_OK(cuModuleLoadData(&gpu->module, text.c_str()));
  gpu->fault();
  CUdeviceptr scale = 0;
  EXPECT_OK(cuModuleGetGlobal(&scale, nullptr, gpu->module, "scale"));
  EXPECT_EQ(read_word(scale), 4U);
  gpu->expect_working();
  expect_recoveries(1);
}

TEST_F(SpareOnSim, FollowsMemoryThatIsFreedAndAllocatedAgain) {
  size_t size = 0;
  size_t total = 0;
  EXPECT_OK(cuMemGetInfo(&size, &total));
  const int64_t before = board::count(board::Live::mapping);
  CUdeviceptr memory = 0;
  EXPECT_OK(cuMemAlloc(&memory, size / 3));
  EXPECT_OK(cuMemsetD32(memory, 1, 1));
  EXPECT_TRUE(eventually([&] { return board::count(board::Live::mapping) >= before + 2; }));
  EXPECT_OK(cuMemFree(memory));
  EXPECT_OK(cuMemAlloc(&memory, size / 4 * 3));
  EXPECT_OK(cuMemFree(memory));
  EXPECT_OK(cuMemAlloc(&memory, size / 4));
  EXPECT_OK(cuMemsetD32(memory, 2, 1));
  gpu->fault();
  EXPECT_EQ(read_word(memory), 2U);
  expect_recoveries(1);
}

TEST_F(SpareOnSim, CanStartWhileAddressesAreBeingReserved) {
  gpu->fault();
  // The next spare starts half a second from now, and is given time to read the process's mappings.
  board::hold_next("cuMemAddressReserve", [] {
    EXPECT_TRUE(eventually([] { return board::count(board::Live::start) == 3; }));
    usleep(50'000);
  });
  CUdeviceptr address = 0;
  EXPECT_OK(cuMemAddressReserve(&address, page, 0, 0, 0));
  EXPECT_FALSE(board::disarm());
  map_page(address, new_physical());
  EXPECT_OK(cuMemsetD32(address, 7, 1));
  EXPECT_OK(cuCtxSynchronize());
  gpu->fault();
  EXPECT_EQ(read_word(address), 7U);
  expect_recoveries(2);
}

TEST_F(SpareOnSim, FollowsAContextThatIsReset) {
  size_t stack = 0;
  EXPECT_OK(cuCtxSetLimit(CU_LIMIT_STACK_SIZE, 2048));
  EXPECT_OK(cuDevicePrimaryCtxReset(0));
  gpu.emplace();
  const CUdeviceptr word = new_word(5);
  gpu->fault();
  EXPECT_OK(cuCtxGetLimit(&stack, CU_LIMIT_STACK_SIZE));
  EXPECT_EQ(stack, 1024U);
  EXPECT_EQ(read_word(word), 5U);
  gpu->expect_working();
  expect_recoveries(1);
}

/// Of the simulated GPU's 1 GiB.
constexpr size_t a_tenth = size_t{100} << 20;
constexpr size_t nearly_half = size_t{470} << 20;

bool comes_to_contexts(int64_t count) {
  return eventually([&] { return board::count(board::Live::context) == count; });
}

/// After a fault, until the second instance has a spare with a context and the program's module. The first
/// instance has been retired by then.
void wait_for_spare(int64_t instances = 3) {
  EXPECT_TRUE(eventually([&] {
    return board::count(board::Live::start) == instances && board::count(board::Live::context) == 2 &&
           board::count(board::Live::module) == 2;
  }));
}

/// A spare would start as soon as the instance before the current one has been retired.
void expect_no_spare(int64_t instances = 2) {
  EXPECT_TRUE(comes_to_contexts(1));
  usleep(700'000);
  EXPECT_EQ(board::count(board::Live::start), instances);
}

class UnaskedSpareOnSim : public testing::Test {
 protected:
  UnaskedSpareOnSim() {
    board::set_context_memory(a_tenth);
    gpu.fault();
    gpu.expect_working();
    wait_for_spare();
  }

  void expect_to_survive_a_fault() const {
    gpu.fault();
    gpu.expect_working();
    EXPECT_EQ(read_word(word), 5U);
    expect_recoveries(2);
  }

  const Gpu gpu;
  const CUdeviceptr word = new_word(5);
};

TEST_F(UnaskedSpareOnSim, TakesOverAtTheSecondFault) {
  board::fail_next("cuInit", CUDA_ERROR_OUT_OF_MEMORY);
  board::fail_next("cuModuleLoad", CUDA_ERROR_OUT_OF_MEMORY);
  expect_to_survive_a_fault();
}

TEST_F(UnaskedSpareOnSim, MakesWayForAnAllocation) {
  CUdeviceptr memory = 0;
  EXPECT_OK(cuMemAlloc(&memory, a_tenth * 17 / 2));
  EXPECT_OK(cuMemFree(memory));
  expect_no_spare(3);
  expect_to_survive_a_fault();
  wait_for_spare(5);
}

TEST_F(UnaskedSpareOnSim, MakesWayForTheAllocationsOfSeveralThreads) {
  std::vector<std::thread> threads(5);
  for (std::thread& each : threads) {
    each = std::thread([&] {
      CUdeviceptr memory = 0;
      EXPECT_OK(cuCtxSetCurrent(gpu.context));
      EXPECT_OK(cuMemAlloc(&memory, a_tenth * 17 / 10));
    });
  }
  for (std::thread& each : threads) each.join();
}

TEST_F(UnaskedSpareOnSim, MakesWayForALibrarysConstructor) {
  CUdeviceptr memory = 0;
  in_constructor([&] { EXPECT_OK(cuMemAlloc(&memory, a_tenth * 17 / 2)); });
}

TEST_F(UnaskedSpareOnSim, KeepsNoVariablesOfAModuleThatIsUnloaded) {
  const size_t before = free_memory();
  CUmodule module = nullptr;
  CUfunction idle = nullptr;
  EXPECT_OK(cuModuleLoadData(&module,
                             ".version 7.0\n.target sm_75\n.address_size 64\n"
                             ".visible .global .b8 large[8000000];\n.visible .entry idle()\n{\nret;\n}\n"));
  EXPECT_OK(cuModuleGetFunction(&idle, module, "idle"));
  EXPECT_OK(launch(idle, nullptr));
  EXPECT_TRUE(eventually([] { return board::count(board::Live::module) == 4; }));
  EXPECT_LT(free_memory(), before - 2 * page);
  EXPECT_OK(cuModuleUnload(module));
  EXPECT_TRUE(eventually([&] { return free_memory() > before - 2 * page; }));
}

TEST_F(UnaskedSpareOnSim, GoesOnceAFaultIsDeclined) {
  new_managed();
  gpu.fault();
  expect_declined("managed");
  EXPECT_TRUE(comes_to_contexts(1));
}

TEST_F(UnaskedSpareOnSim, IsReplacedIfItHasNoRoomForALimitThatWasRaised) {
  size_t stack = 0;
  EXPECT_OK(cuCtxSetLimit(CU_LIMIT_STACK_SIZE, 65536));
  board::fail_next("cuCtxSetLimit", CUDA_ERROR_OUT_OF_MEMORY);
  expect_to_survive_a_fault();
  EXPECT_FALSE(board::disarm());
  EXPECT_OK(cuCtxGetLimit(&stack, CU_LIMIT_STACK_SIZE));
  EXPECT_EQ(stack, 65536U);
}

TEST_F(UnaskedSpareOnSim, GoesWhenTheGpuFillsUpThoughTheProgramMakesNoCall) {
  board::set_context_memory(nearly_half);
  expect_no_spare(3);
  expect_to_survive_a_fault();
}

TEST_F(UnaskedSpareOnSim, GoesWithTheProgramsContext) {
  EXPECT_OK(cuDevicePrimaryCtxReset(0));
  EXPECT_TRUE(comes_to_contexts(0));
}

TEST_F(UnaskedSpareOnSim, KeepsNoMemoryThatTheProgramFrees) {
  CUdeviceptr address = 0;
  EXPECT_OK(cuMemAddressReserve(&address, page, 0, 0, 0));
  const int64_t before = board::count(board::Live::mapping);
  map_page(address, new_physical());
  usleep(300'000);
  EXPECT_OK(cuMemUnmap(address, page));
  EXPECT_EQ(board::count(board::Live::mapping), before);
}

TEST_F(UnaskedSpareOnSim, IsReplacedIfItHasFaulted) {
  CUdeviceptr memory = 0;
  EXPECT_OK(cuMemAlloc(&memory, 2 * page));
  gpu.crash_now();
  // Once the switch has exported that memory, the next context that it enters is the spare's.
  board::hold_next("cuMemExportToShareableHandle",
                   [] { board::hold_next("cuCtxPushCurrent", [] { board::raise(illegal_address); }); });
  EXPECT_RESULT(cuCtxSynchronize(), illegal_address);
  EXPECT_EQ(board::count(board::Live::start), 4);
  EXPECT_EQ(read_word(word), 5U);
  expect_recoveries(2);
}

TEST_F(UnaskedSpareOnSim, IsReplacedIfItCannotHaveTheProgramsAddresses) {
  board::fail_next("cuMemAddressReserve", CUDA_ERROR_OUT_OF_MEMORY);
  expect_to_survive_a_fault();
  EXPECT_FALSE(board::disarm());
}

TEST(NoSpareOnSim, BeforeAFaultOrAfterADrill) {
  gpu_with("UNSTICK_DRILL", "1");
  EXPECT_OK(cuCtxSynchronize());
  expect_recoveries(1);
  expect_no_spare();
}

TEST(NoSpareOnSim, OnAGpuThatIsNearlyFull) {
  board::set_context_memory(nearly_half);
  Gpu().fault();
  expect_no_spare();
}

TEST(NoSpareOnSim, IfItIsTurnedOff) {
  gpu_with("UNSTICK_SPARE", "off").fault();
  expect_no_spare();
}

TEST(NoSpareOnSim, AfterTheLastRecoveryThatIsAllowed) {
  const Gpu gpu = gpu_with("UNSTICK_MAX_RECOVERIES", "2");
  gpu.fault();
  gpu.expect_working();
  wait_for_spare();
  gpu.fault();
  expect_no_spare(3);
}

TEST(NoSpareOnSim, WhereNoneCanBeMadeButTheNextCopyIsLoadedAllTheSame) {
  const Gpu gpu;
  board::spare_threads_named("none");
  // The switch makes the next context, and the spare the one after it.
  board::hold_next("cuDevicePrimaryCtxRetain",
                   [] { board::fail_next("cuDevicePrimaryCtxRetain", CUDA_ERROR_DEVICE_UNAVAILABLE); });
  gpu.fault();
  // The failed spare is unloaded only once another copy has been loaded.
  EXPECT_TRUE(eventually(
      [] { return board::count(board::Live::start) == 3 && board::count(board::Live::copy) == 2; }));
  expect_no_spare(3);

  // A switch that had to load a copy would wait for the constructor, which is waiting for the switch.
  std::atomic<bool> is_loading = false;
  std::atomic<bool> is_switching = false;
  std::thread loader([&] {
    in_constructor([&] {
      is_loading = true;
      EXPECT_TRUE(eventually([&] { return is_switching.load(); }));
      EXPECT_OK(cuCtxSetCurrent(gpu.context));
    });
  });
  EXPECT_TRUE(eventually([&] { return is_loading.load(); }));
  CUdeviceptr memory = 0;
  EXPECT_OK(cuMemAlloc(&memory, 2 * page));
  board::hold_next("cuMemExportToShareableHandle", [&] { is_switching = true; });
  gpu.fault();
  loader.join();
  expect_recoveries(2);
}

TEST(UnaskedSpareAndFitOnSim, ItMakesWayForAKernelsOtherForm) {
  const Gpu gpu = gpu_with("UNSTICK_FIT", "1");
  gpu.fault();
  gpu.expect_working();
  wait_for_spare();
  CUdeviceptr word = new_word();
  unsigned count = 1;
  unsigned value = 7;
  std::array<void*, 3> arguments{&word, &count, &value};
  board::fail_next("cuModuleLoad", CUDA_ERROR_OUT_OF_MEMORY);
  EXPECT_OK(cuLaunchKernel(gpu.kernel("fill"), 1, 70'000, 1, 1, 1, 1, 0, nullptr, arguments.data(), nullptr));
  EXPECT_FALSE(board::disarm());
  EXPECT_EQ(board::count(board::Live::context), 1);
  EXPECT_EQ(read_word(word), 7U);
}

/// On a GPU, the spare is then made beside a kernel that hangs, and meets faults of several kinds.
TEST(UnaskedSpare, ServesFaultsAndHangsThatComeAtAnyTime) {
  const Gpu gpu = gpu_with("UNSTICK_DEADLINE", "900ms");
  const CUdeviceptr word = new_word(5);
  gpu.fault();
  for (const unsigned pause_ms : {0, 1500}) {
    usleep(pause_ms * 1000);
    EXPECT_OK(gpu.run("spin", nullptr, for_ever));
    EXPECT_RESULT(cuCtxSynchronize(), CUDA_ERROR_LAUNCH_TIMEOUT);
    usleep(pause_ms * 1000);
    gpu.fault();
    EXPECT_EQ(read_word(word), 5U);
  }
  expect_recoveries(5);
}

}  // namespace
}  // namespace scenario
