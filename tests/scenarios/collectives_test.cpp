// After a collective is lost, its communicator runs no other. The stand-in for NCCL's kernel counts its runs.

#include <sys/prctl.h>

#include "harness.hpp"

namespace scenario {
namespace {

class Collectives : public testing::Test {
 protected:
  CUresult reduce(CUdeviceptr on, CUstream in) const {
    CUresult result = CUDA_SUCCESS;
    size_t size = sizeof on;
    std::array<void*, 5> packed{CU_LAUNCH_PARAM_BUFFER_POINTER, &on, CU_LAUNCH_PARAM_BUFFER_SIZE, &size,
                                CU_LAUNCH_PARAM_END};
    CUfunction kernel = gpu.kernel("ncclDevKernel_count");
    in_nccl([&] { result = cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, in, nullptr, packed.data()); });
    return result;
  }

  void expect_broken() const {
    take_any_error();
    const unsigned runs = read_word(communicator);
    EXPECT_RESULT(reduce(communicator, stream), CUDA_ERROR_ILLEGAL_STATE);
    EXPECT_OK(cuStreamSynchronize(stream));
    EXPECT_EQ(read_word(communicator), runs);
  }

  void expect_working(CUdeviceptr on) const {
    const unsigned runs = read_word(on);
    EXPECT_OK(reduce(on, stream));
    EXPECT_OK(cuStreamSynchronize(stream));
    EXPECT_EQ(read_word(on), runs + 1);
  }

  CUresult poll_as_watchdog(CUevent event) const {
    CUresult result = CUDA_ERROR_UNKNOWN;
    Worker(gpu.context).run([&] {
      prctl(PR_SET_NAME, "pt_nccl_watchdg");
      result = poll([&] { return cuEventQuery(event); });
      if (result != CUDA_SUCCESS) EXPECT_RESULT(result, illegal_address);
    });
    return result;
  }

  const Gpu gpu;
  CUstream stream = new_stream();
  CUdeviceptr communicator = new_word();
};

TEST_F(Collectives, OneThatIsLostBreaksItsCommunicatorAndNoOther) {
  const CUdeviceptr other = new_word();
  expect_working(communicator);
  expect_working(other);
  gpu.crash(stream);
  EXPECT_OK(reduce(communicator, stream));
  EXPECT_RESULT(cuStreamSynchronize(stream), illegal_address);
  expect_broken();
  expect_working(other);

  EXPECT_OK(cuMemFree(communicator));
  expect_working(new_word());
}

TEST_F(Collectives, OneThatIsDroppedAfterTheSwitchDoesToo) {
  const CUdeviceptr word = new_word();
  gpu.crash_now(stream);
  EXPECT_OK(gpu.run("add", stream, word, 1U, 1U));
  EXPECT_OK(reduce(communicator, stream));
  expect_broken();
  EXPECT_EQ(read_word(communicator), 0U);
}

TEST_F(Collectives, AFaultBetweenThemBreaksNothing) {
  expect_working(communicator);
  gpu.fault();
  expect_working(communicator);
}

TEST_F(Collectives, NoneSendsTheResultsOfAnotherThreadsLostWork) {
  Worker owner(gpu.context);
  owner.run([&] { gpu.crash(stream); });
  Worker(gpu.context).run([&] { EXPECT_RESULT(cuStreamSynchronize(stream), illegal_address); });
  EXPECT_OK(reduce(communicator, stream));
  EXPECT_RESULT(cuStreamSynchronize(stream), illegal_address);
  owner.run(take_any_error);
  expect_broken();
  EXPECT_EQ(read_word(communicator), 0U);
}

TEST_F(Collectives, OneInAGraphIsLostWithItsLaunch) {
  CUgraphExec graph = instantiate(capture(stream, [&] { EXPECT_OK(reduce(communicator, stream)); }));
  EXPECT_OK(cuGraphLaunch(graph, stream));
  EXPECT_OK(cuStreamSynchronize(stream));
  gpu.fault();
  EXPECT_OK(cuGraphLaunch(graph, stream));
  EXPECT_OK(cuStreamSynchronize(stream));
  EXPECT_EQ(read_word(communicator), 2U);

  gpu.crash(stream);
  EXPECT_OK(cuGraphLaunch(graph, stream));
  expect_broken();
  EXPECT_RESULT(cuGraphLaunch(graph, stream), CUDA_ERROR_ILLEGAL_STATE);
}

TEST_F(Collectives, PytorchsWatchdogGetsTheErrorOnlyIfOneIsLost) {
  CUevent done = new_event();
  gpu.crash(stream);
  EXPECT_OK(cuEventRecord(done, stream));
  EXPECT_OK(poll_as_watchdog(done));
  EXPECT_RESULT(cuStreamSynchronize(stream), illegal_address);

  gpu.crash(stream);
  EXPECT_OK(reduce(communicator, stream));
  EXPECT_OK(cuEventRecord(done, stream));
  EXPECT_RESULT(poll_as_watchdog(done), illegal_address);
  expect_broken();
}

TEST_F(Collectives, AThreadOfPytorchsOwnKeepsNoMarkFromBeingLifted) {
  CUstream side = new_stream();
  CUevent done = new_event();
  for (const char* name : {"pt_autograd_0", "pt_gloo_runloop"}) {
    Worker delegate(nullptr);
    gpu.crash_now(stream);
    EXPECT_OK(cuEventRecord(done, stream));
    delegate.run([&] {
      prctl(PR_SET_NAME, name);
      EXPECT_OK(cuCtxSetCurrent(gpu.context));
      EXPECT_OK(cuStreamWaitEvent(side, done, 0));
      EXPECT_OK(gpu.run("add", side, communicator, 1U, 1U));
    });
    EXPECT_RESULT(cuCtxSynchronize(), illegal_address);
    EXPECT_OK(gpu.run("add", side, communicator, 1U, 1U));
    Worker(gpu.context).run([&] { EXPECT_OK(cuStreamSynchronize(side)); });
  }
}

TEST_F(Collectives, AnAbortIsNotFailedByOldMarks) {
  gpu.crash(stream);
  EXPECT_RESULT(cuStreamSynchronize(stream), illegal_address);
  Worker(gpu.context).run([&] {
    in_nccl([&] {
      EXPECT_OK(cuStreamSynchronize(stream));
      EXPECT_OK(cuMemFree(communicator));
    });
    EXPECT_RESULT(cuStreamSynchronize(stream), illegal_address);
  });
}

}  // namespace
}  // namespace scenario
