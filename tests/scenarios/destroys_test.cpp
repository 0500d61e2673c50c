// A call that ends something: the driver may refuse it, or give the freed value to another thread at once.

#include "harness.hpp"

namespace scenario {
namespace {

TEST(DestroysOnSim, OneThatFailsKeepsItsHandleFromOthers) {
  const Gpu gpu;
  Worker other(gpu.context);
  for (const CUresult failure : {invalid_value, illegal_address}) {
    // The next instance has a lower value for the last of these, and is free to give out the held one.
    std::array<CUevent, 16> old{};
    for (CUevent& each : old) each = new_event();
    gpu.fault();
    CUevent doomed = old.back();
    EXPECT_OK(cuEventQuery(doomed));

    std::array<CUevent, 64> others{};
    const auto meanwhile = [&] {
      other.run([&] { std::generate(others.begin(), others.end(), [] { return new_event(); }); });
      if (failure == illegal_address) board::raise(failure);
    };
    board::hold_next("cuEventDestroy", meanwhile, failure);
    // After a fault it is unstick that tries again.
    if (failure != illegal_address) EXPECT_RESULT(cuEventDestroy(doomed), failure);
    EXPECT_OK(cuEventDestroy(doomed));
    EXPECT_FALSE(board::disarm());
    for (CUevent each : others) {
      EXPECT_NE(each, doomed);
      EXPECT_OK(cuEventRecord(each, nullptr));
      EXPECT_OK(cuEventDestroy(each));
    }
  }
  expect_recoveries(3);
}

TEST(DestroysOnSim, AValueThatTheDriverHasJustFreedIsHandedOnAsItIs) {
  const Gpu gpu;
  Worker other(gpu.context);
  CUevent first = new_event();
  CUevent second = nullptr;
  board::hold_next("cuEventDestroy", [&] { other.run([&] { second = new_event(); }); });
  EXPECT_OK(cuEventDestroy(first));
  EXPECT_EQ(second, first);
  gpu.fault();
  EXPECT_OK(cuEventRecord(second, nullptr));
}

TEST(DestroysOnSim, AnAddressThatIsUsedAgainAtOnceStillDeclinesRecovery) {
  const Gpu gpu;
  Worker other(gpu.context);
  CUmemoryPool pool = new_pool(by_descriptor);
  other.run([&] { gpu.expect_working(); });  // Or its first call could map something at that address.
  CUdeviceptr first = 0;
  CUdeviceptr second = 0;
  EXPECT_OK(cuMemAllocFromPoolAsync(&first, page, pool, nullptr));
  board::hold_next("cuMemFree", [&] {
    other.run([&] { EXPECT_OK(cuMemAllocManaged(&second, page, CU_MEM_ATTACH_GLOBAL)); });
  });
  EXPECT_OK(cuMemFree(first));
  EXPECT_OK(cuMemPoolDestroy(pool));
  gpu.fault();
  expect_declined("managed memory");
}

TEST(PlainDestroysOnSim, APoolIsCurrentUntilItselfIsDestroyed) {
  const Gpu gpu;
  Worker other(gpu.context);
  const auto current_pool = [] {
    CUmemoryPool pool = nullptr;
    EXPECT_OK(cuDeviceGetMemPool(&pool, 0));
    return pool;
  };
  CUmemoryPool first = new_pool();
  EXPECT_OK(cuDeviceSetMemPool(0, first));
  board::fail_next("cuMemPoolDestroy", invalid_value);
  EXPECT_RESULT(cuMemPoolDestroy(first), invalid_value);
  EXPECT_EQ(current_pool(), first);

  CUmemoryPool second = nullptr;
  board::hold_next("cuMemPoolDestroy",
                   [&] { other.run([&] { EXPECT_OK(cuDeviceSetMemPool(0, second = new_pool())); }); });
  EXPECT_OK(cuMemPoolDestroy(first));
  EXPECT_EQ(second, first);
  EXPECT_EQ(current_pool(), second);
}

TEST(DestroysOnSim, AReleaseThatMeetsAFaultCountsOnce) {
  const Gpu gpu;
  const CUdeviceptr word = new_word(5);
  CUcontext again = nullptr;
  EXPECT_OK(cuDevicePrimaryCtxRetain(&again, 0));
  board::hold_next(
      "cuDevicePrimaryCtxRelease", [] { board::raise(illegal_address); }, illegal_address);
  EXPECT_OK(cuDevicePrimaryCtxRelease(0));
  EXPECT_RESULT(cuCtxSynchronize(), illegal_address);
  EXPECT_EQ(read_word(word), 5U);
  expect_recoveries(1);
}

}  // namespace
}  // namespace scenario
