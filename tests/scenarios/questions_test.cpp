// The questions that frameworks ask at each launch, which have a short path of their own.

#include "harness.hpp"

namespace scenario {
namespace {

/// Each of these asks twice, since the second answer may be a repeat. This one gives -1 for an error.
CUdevice current_device() {
  std::array<CUdevice, 2> devices{};
  for (CUdevice& each : devices) {
    if (cuCtxGetDevice(&each) != CUDA_SUCCESS) each = -1;
  }
  EXPECT_EQ(devices[0], devices[1]);
  return devices[1];
}

/// How the primary context's threads wait, or -1 if it is not active.
int primary_scheduling(CUdevice device = 0) {
  std::array<int, 2> found{};
  for (int& each : found) {
    unsigned flags = 0;
    int is_active = 0;
    EXPECT_OK(cuDevicePrimaryCtxGetState(device, &flags, &is_active));
    each = is_active != 0 ? static_cast<int>(flags & CU_CTX_SCHED_MASK) : -1;
  }
  EXPECT_EQ(found[0], found[1]);
  return found[1];
}

TEST(PlainQuestionsOnSim, FollowTheThreadFromOneDeviceToAnother) {
  const Gpu first(0);
  EXPECT_EQ(primary_scheduling(0), 0);
  EXPECT_EQ(primary_scheduling(1), -1);
  const Gpu second(1);
  EXPECT_EQ(current_device(), 1);
  EXPECT_OK(cuCtxSetCurrent(first.context));
  EXPECT_EQ(current_device(), 0);
  for (CUcontext named : {first.context, first.context, second.context, CUcontext{}}) {
    CUdevice device = -1;
    EXPECT_OK(cuCtxGetDevice_v2(&device, named));
    EXPECT_EQ(device, named == second.context ? 1 : 0);
  }
  EXPECT_OK(cuCtxPushCurrent(second.context));
  EXPECT_EQ(current_device(), 1);
  EXPECT_OK(cuCtxPopCurrent(nullptr));
  EXPECT_EQ(current_device(), 0);
  new_context(0, 1);
  EXPECT_EQ(current_device(), 1);
}

TEST(PlainQuestions, FailOnceTheThreadHasNoContext) {
  const Gpu gpu;
  EXPECT_EQ(current_device(), 0);
  EXPECT_RESULT(cuCtxGetDevice(nullptr), invalid_value);
  EXPECT_OK(cuCtxSetCurrent(nullptr));
  EXPECT_EQ(current_device(), -1);
}

TEST(PlainQuestions, FailInAForkedChild) {
  const Gpu gpu;
  EXPECT_EQ(current_device(), 0);
  EXPECT_EQ(in_child([] { return current_device() == -1 ? 0 : 1; }), 0);
}

// A real driver goes on answering for the destroyed context.
TEST(PlainQuestionsOnSim, FailOnceAnotherThreadHasDestroyedTheContext) {
  const Gpu gpu;
  CUcontext own = new_context();
  Worker asker(own);
  asker.run([] { EXPECT_EQ(current_device(), 0); });
  EXPECT_OK(cuCtxDestroy(own));
  asker.run([] { EXPECT_EQ(current_device(), -1); });
}

TEST(PlainQuestions, ShowWhatAnotherThreadHasDoneToThePrimaryContext) {
  const Gpu gpu;
  Worker asker(gpu.context);
  asker.run([] { EXPECT_EQ(primary_scheduling(), CU_CTX_SCHED_AUTO); });
  EXPECT_OK(cuDevicePrimaryCtxSetFlags(0, CU_CTX_SCHED_YIELD));
  asker.run([] { EXPECT_EQ(primary_scheduling(), CU_CTX_SCHED_YIELD); });
  EXPECT_OK(cuCtxSetFlags(CU_CTX_SCHED_SPIN));
  const int set_here = primary_scheduling();
  asker.run([&] { EXPECT_EQ(primary_scheduling(), set_here); });
  EXPECT_OK(cuDevicePrimaryCtxReset(0));
  asker.run([] { EXPECT_EQ(primary_scheduling(), -1); });
}

TEST(Questions, AreAnsweredAsBeforeWhenEachIsAThreadsFirstCallAfterAFault) {
  const Gpu gpu;
  Worker of_context(gpu.context);
  Worker of_device(gpu.context);
  Worker of_capture(gpu.context);
  gpu.fault();
  of_context.run([&] { EXPECT_EQ(current_context(), gpu.context); });
  of_device.run([] {
    CUdevice device = -1;
    EXPECT_OK(cuCtxGetDevice(&device));
    EXPECT_EQ(device, 0);
  });
  of_capture.run([] {
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_ACTIVE;
    EXPECT_OK(cuStreamIsCapturing(nullptr, &status));
    EXPECT_EQ(status, CU_STREAM_CAPTURE_STATUS_NONE);
  });
}

TEST(QuestionsOnSim, WaitForASwitchThatIsUnderWay) {
  const Gpu gpu;
  new_word();
  std::atomic<int> step = 0;
  std::thread asker([&] {
    EXPECT_OK(cuCtxSetCurrent(gpu.context));
    step = 1;
    EXPECT_TRUE(eventually([&] { return step == 2; }));
    EXPECT_EQ(current_context(), gpu.context);
    step = 3;
  });
  EXPECT_TRUE(eventually([&] { return step == 1; }));
  board::hold_next("cuMemExportToShareableHandle", [&] {
    step = 2;
    usleep(200'000);
    EXPECT_EQ(step, 2);
  });
  gpu.fault();
  asker.join();
}

TEST(QuestionsOnSim, AboutAStreamGetTheErrorOfASwitchThatFailedHalfway) {
  const Gpu gpu;
  void* pinned = nullptr;
  EXPECT_OK(cuMemAllocHost(&pinned, 4));
  board::fail_next("cuMemHostRegister", CUDA_ERROR_OUT_OF_MEMORY);
  gpu.fault();
  expect_declined("halfway");
  EXPECT_EQ(current_context(), gpu.context);
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  EXPECT_RESULT(cuStreamIsCapturing(nullptr, &status), illegal_address);
}

}  // namespace
}  // namespace scenario
