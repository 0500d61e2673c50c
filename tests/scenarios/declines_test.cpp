// State that can't be carried leaves the error sticky, and the report names it.

#include <fcntl.h>
#include <sys/mman.h>

#include <filesystem>

#include "harness.hpp"

namespace scenario {
namespace {

using Undo = std::function<CUresult()>;

struct Obstacle {
  const char* name;
  const char* reason;
  Undo (*make)(const Gpu& gpu);
};

Undo managed(const Gpu&) {
  return [made = new_managed()] { return cuMemFree(made); };
}

/// NCCL's ranks share memory in these ways when they can reach each other's directly.
Undo exported_by_nccl(const Gpu&) {
  const CUmemGenericAllocationHandle made = new_physical(by_descriptor);
  in_nccl([&] { EXPECT_OK(cuMemRelease(import_again(made))); });
  return [=] { return cuMemRelease(made); };
}

Undo imported_by_nccl(const Gpu&) {
  const CUmemGenericAllocationHandle original = new_physical(by_descriptor);
  CUmemGenericAllocationHandle made = 0;
  in_nccl([&] { made = import_again(original); });
  EXPECT_OK(cuMemRelease(original));
  return [=] { return cuMemRelease(made); };
}

/// Launches a kernel from a module of its own, and doesn't wait for it.
Undo launch_from_new_module(Gpu own, const char* kernel) {
  own.load();
  EXPECT_OK(own.run(kernel, nullptr, new_word(), 1U));
  return [=] { return cuModuleUnload(own.module); };
}

Undo heap(const Gpu& gpu) { return launch_from_new_module(gpu, "poke_through_heap"); }

const std::array obstacles{
    Obstacle{"managed_on_sim", "managed memory", managed},
    Obstacle{"exported_by_nccl", "NVLink, peer-to-peer", exported_by_nccl},
    Obstacle{"imported_by_nccl", "NVLink, peer-to-peer", imported_by_nccl},
    Obstacle{"heap", "device heap", heap},
};

using Declines = testing::TestWithParam<Obstacle>;
INSTANTIATE_TEST_SUITE_P(, Declines, testing::ValuesIn(obstacles), ByName());

TEST_P(Declines, ByNameAndAResetStillWorks) {
  const Gpu gpu;
  CUstream stream = new_stream();
  GetParam().make(gpu);
  gpu.crash(stream);
  EXPECT_RESULT(cuStreamSynchronize(stream), illegal_address);
  expect_stuck(illegal_address);
  EXPECT_EQ(report().size(), 1U);
  expect_declined(GetParam().reason);
  EXPECT_OK(cuDevicePrimaryCtxReset(0));
  Gpu().expect_working();
}

TEST(DeclinesOnSim, AnOpenRdmaDeviceUnlessItsStateMayBeReset) {
  // libibverbs maps a page of each device that it opens.
  const std::filesystem::path device = "infiniband/uverbs" + std::to_string(getpid());
  std::filesystem::create_directories(device.parent_path());
  const int file = open(device.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600);
  ASSERT_NE(mmap(nullptr, 4096, PROT_WRITE, MAP_SHARED, file, 0), MAP_FAILED);
  std::filesystem::remove(device);
  const auto recovers = [](const char* may_reset) {
    return in_child([&] {
      const Gpu gpu = gpu_with("UNSTICK_ALLOW_RESET", may_reset);
      gpu.fault();
      const Reported fault = last_fault();
      EXPECT_PRED2(mentions, fault.recovered ? fault.reset.at(0) : fault.reason, "InfiniBand");
      return static_cast<int>(cuCtxSynchronize() == CUDA_SUCCESS) + 10;
    });
  };
  EXPECT_EQ(recovers("0"), 10);
  EXPECT_EQ(recovers("1"), 11);
}

TEST(DeclinesOnSim, NothingThatWasDestroyedInTime) {
  const Gpu gpu;
  for (const Obstacle& obstacle : obstacles) {
    // The heap is the context's, and outlives the module that used it.
    if (obstacle.make == heap) continue;
    SCOPED_TRACE(obstacle.name);
    EXPECT_OK(obstacle.make(gpu)());
    EXPECT_OK(cuCtxSynchronize());
    gpu.fault();
    ASSERT_TRUE(last_fault().recovered) << last_fault().reason;
  }
}

TEST(DeclinesOnSim, DestroyingTheFaultedContextGivesAWorkingGpu) {
  Gpu gpu;
  EXPECT_OK(cuDevicePrimaryCtxRelease(0));
  new_context();
  gpu.load();
  new_managed();
  gpu.fault();
  expect_declined("managed memory");
  EXPECT_OK(cuCtxDestroy(gpu.context));
  new_context();
  gpu.load();
  gpu.expect_working();
}

TEST(DeclinesOnSim, AfterTheResetFaultsAreRecoveredAgain) {
  const Gpu first;
  new_managed();
  first.fault();
  expect_declined("managed memory");
  EXPECT_OK(cuDevicePrimaryCtxReset(0));
  const Gpu second;
  second.fault();
  EXPECT_TRUE(last_fault().recovered) << last_fault().reason;
  second.expect_working();
}

TEST(DeclinesOnSim, TheResetKeepsThePrimaryContextsRetainCount) {
  const Gpu first;
  new_managed();
  first.fault();
  expect_declined("managed memory");
  EXPECT_OK(cuDevicePrimaryCtxReset(0));
  const Gpu second;
  EXPECT_OK(cuDevicePrimaryCtxRelease(0));
  second.expect_working();
}

}  // namespace
}  // namespace scenario
