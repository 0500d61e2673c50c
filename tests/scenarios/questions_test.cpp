// The questions that frameworks ask at each launch, which have a short path of their own.

#include "harness.hpp"

namespace scenario {
namespace {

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
