// A library's constructor holds the loader's lock, which a switch may need.

#include <dlfcn.h>

#include <future>

#include "harness.hpp"

namespace scenario {
namespace {

/// Makes a fault, whose switch needs the loader's lock while another thread runs `constructor`.
void fault_during(const Gpu& gpu, const std::function<void()>& constructor) {
  std::atomic<bool> is_loading = false;
  std::future<void> loaded;
  board::hold_next("cuInit", [&] {
    loaded =
        std::async(std::launch::async, [&] { in_constructor([&] { is_loading = true, constructor(); }); });
    EXPECT_TRUE(eventually([&] { return is_loading.load(); }));
    Dl_info unused{};
    dladdr(&unused, &unused);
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
  EXPECT_PRED2(mentions, testing::internal::GetCapturedStderr(), "loading or unloading a library");
  EXPECT_EQ(status, 75);
}

}  // namespace
}  // namespace scenario
