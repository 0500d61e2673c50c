// A library's constructor holds the loader's lock, which unstick or the driver may need.

#include <future>
#include <mutex>

#include "harness.hpp"

namespace scenario {
namespace {

void expect_ended(int status, const std::string& work) {
  EXPECT_PRED2(mentions, testing::internal::GetCapturedStderr(), work + " has waited 60 s while a library");
  EXPECT_EQ(status, 75);
}

/// Makes a fault, whose switch needs the loader's lock while another thread runs `constructor`.
void fault_during(const Gpu& gpu, const std::function<void()>& constructor) {
  std::atomic<bool> is_loading = false;
  std::future<void> loaded;
  board::hold_next("cuInit", [&] {
    loaded =
        std::async(std::launch::async, [&] { in_constructor([&] { is_loading = true, constructor(); }); });
    EXPECT_TRUE(eventually([&] { return is_loading.load(); }));
    need_loader();
  });
  gpu.fault();
  EXPECT_TRUE(is_loading);
}

TEST(LoaderOnSim, ASwitchWaitsForASlowConstructor) {
  const Gpu gpu;
  fault_during(gpu, [] { sleep(2); });
  gpu.expect_working();
  expect_recoveries(1);
}

TEST(LoaderOnSim, AConstructorAndASwitchThatWaitForEachOtherEndTheProcess) {
  testing::internal::CaptureStderr();
  const int status = in_child([] {
    const Gpu gpu;
    fault_during(gpu, [&] { EXPECT_OK(cuCtxSetCurrent(gpu.context)); });
    return 0;
  });
  expect_ended(status, "the recovery from CUDA_ERROR_ILLEGAL_ADDRESS");
}

/// Runs `constructor` while the spare is loading the kernels, and needs the loader's lock for that.
int beside_spare(const Gpu& gpu, const std::function<void()>& constructor) {
  std::atomic<bool> is_spare_loading = false;
  std::atomic<bool> is_locked = false;
  gpu.fault();
  board::spare_threads_named("none");
  board::hold_next("cuModuleLoad", [&] {
    is_spare_loading = true;
    EXPECT_TRUE(eventually([&] { return is_locked.load(); }));
    need_loader();
  });
  EXPECT_TRUE(eventually([&] { return is_spare_loading.load(); }));
  in_constructor([&] { is_locked = true, constructor(); });
  return 0;
}

TEST(LoaderOnSim, AnUnloadThatWaitsForTheSpareWhileItHoldsTheLockEndsTheProcess) {
  testing::internal::CaptureStderr();
  const int status = in_child([] {
    const Gpu gpu;
    return beside_spare(gpu, [&] { cuModuleUnload(gpu.module); });
  });
  expect_ended(status, "unloading a module");
}

TEST(LoaderOnSim, AFittedLaunchThatWaitsForTheSpareWhileItHoldsTheLockEndsTheProcess) {
  testing::internal::CaptureStderr();
  const int status = in_child([] {
    const Gpu gpu = gpu_with("UNSTICK_FIT", "1");
    CUdeviceptr word = new_word();
    unsigned one = 1;
    std::array<void*, 3> arguments{&word, &one, &one};
    return beside_spare(gpu, [&] {
      cuLaunchKernel(gpu.kernel("fill"), 1, 70'000, 1, 1, 1, 1, 0, nullptr, arguments.data(), nullptr);
    });
  });
  expect_ended(status, "reading a module");
}

/// Makes `call` under a lock that a constructor on another thread is waiting for.
int ahead_of_constructor(const std::function<void()>& call) {
  std::mutex programs;
  std::atomic<bool> is_loading = false;
  std::unique_lock lock(programs);
  std::thread loader([&] {
    in_constructor([&] {
      is_loading = true;
      const std::lock_guard wait(programs);
    });
  });
  EXPECT_TRUE(eventually([&] { return is_loading.load(); }));
  call();
  lock.unlock();
  loader.join();
  return 0;
}

TEST(LoaderOnSim, AFirstCallOrContextThatHoldsUpAConstructorEndsTheProcess) {
  testing::internal::CaptureStderr();
  const pid_t first_call = start_child([] { return ahead_of_constructor([] { cuInit(0); }); });
  const int of_first_context = in_child([] {
    EXPECT_OK(cuInit(0));
    CUcontext context = nullptr;
    return ahead_of_constructor([&] { cuDevicePrimaryCtxRetain(&context, 0); });
  });
  EXPECT_EQ(of_first_context, 75);
  expect_ended(finish_child(first_call), "the first call to CUDA");
}

TEST(LoaderOnSim, AConstructorCanRetainAContextWhileAnotherThreadMakesTheFirst) {
  EXPECT_OK(cuInit(0));
  std::atomic<bool> is_loading = false;
  std::array<CUcontext, 2> contexts{};
  std::thread loader([&] {
    in_constructor([&] {
      is_loading = true;
      usleep(300'000);  // Lets the other thread get as far as the loader's lock.
      EXPECT_OK(cuDevicePrimaryCtxRetain(contexts.data(), 0));
    });
  });
  EXPECT_TRUE(eventually([&] { return is_loading.load(); }));
  EXPECT_OK(cuDevicePrimaryCtxRetain(&contexts[1], 0));
  loader.join();
  EXPECT_EQ(contexts[0], contexts[1]);
}

}  // namespace
}  // namespace scenario
