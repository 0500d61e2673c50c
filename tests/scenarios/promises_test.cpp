// Who is told of lost work, by which call, and what runs meanwhile.

#include "harness.hpp"

namespace scenario {
namespace {

/// A stream that is about to lose work, and a word that holds 1.
struct Promise : testing::Test {
  Gpu gpu;
  CUstream stream = new_stream();
  CUevent event = new_event();
  CUdeviceptr word = new_word(1);

  void add(CUstream to, unsigned amount) const { EXPECT_OK(gpu.run("add", to, word, 1U, amount)); }

  void expect_told_once(CUstream of) const {
    EXPECT_RESULT(cuStreamSynchronize(of), illegal_address);
    EXPECT_OK(cuStreamSynchronize(of));
  }
};

// The simulator lets a test decide which call notices the fault.
using PromiseOnSim = Promise;

// Never a false success.

TEST_F(PromiseOnSim, EveryKindOfWaitTellsOnce) {
  unsigned value = 0;
  const std::vector<std::function<CUresult()>> waits{
      [] { return cuCtxSynchronize(); },
      [] { return cuStreamSynchronize(nullptr); },
      [] { return poll([] { return cuStreamQuery(CU_STREAM_LEGACY); }); },
      [&] { return cuEventSynchronize(event); },
      [&] { return poll([&] { return cuEventQuery(event); }); },
      [&] { return cuMemcpyDtoH(&value, word, sizeof value); },
      [&] { return cuMemcpyHtoD(word, &value, sizeof value); },
      [&] { return cuMemcpy(address_of(&value), word, sizeof value); }};
  for (const size_t lag : {0, 100}) {
    board::set_lag(lag);
    for (size_t i = 0; i < waits.size(); ++i) {
      SCOPED_TRACE(testing::Message() << "wait " << i << ", lag " << lag);
      gpu.crash();
      EXPECT_OK(cuEventRecord(event, nullptr));
      EXPECT_RESULT(waits[i](), illegal_address);
      EXPECT_OK(waits[i]());
      gpu.expect_working();
    }
  }
}

TEST_F(Promise, AnEventBehindLostWorkAndAStreamThatWaitsForItAreMarked) {
  CUstream dependent = new_stream();
  gpu.crash(stream);
  EXPECT_OK(cuEventRecord(event, stream));
  EXPECT_OK(cuStreamWaitEvent(dependent, event, 0));
  add(dependent, 10);
  Worker other(gpu.context);
  expect_told_once(dependent);
  other.run([&] { EXPECT_RESULT(cuEventSynchronize(event), illegal_address); });
  EXPECT_EQ(read_word(word), 1U);
}

TEST_F(Promise, AnEventKeepsItsMarkWhenACaptureOnlyPlansToRecordIt) {
  CUstream captured = new_stream();
  gpu.crash(stream);
  EXPECT_OK(cuEventRecord(event, stream));
  Worker(gpu.context).run([&] { expect_told_once(stream); });
  capture(captured, [&] { EXPECT_OK(cuEventRecordWithFlags(event, captured, CU_EVENT_RECORD_EXTERNAL)); });
  EXPECT_RESULT(cuEventSynchronize(event), illegal_address);
}

TEST_F(PromiseOnSim, WorkThatReturnedAStickyErrorIsLostThoughItsContextThenDrains) {
  add(stream, 10);
  // The second is the call that asks whether there has really been a fault.
  board::fail_next("cuLaunchKernel", illegal_address);
  board::fail_next("cuCtxGetStreamPriorityRange", illegal_address);
  add(stream, 100);
  EXPECT_FALSE(board::disarm());
  expect_recoveries(1);
  expect_told_once(stream);
  EXPECT_EQ(read_word(word), 11U);
}

TEST_F(PromiseOnSim, AMarkSpreadsThroughEventsAfterTheSwitch) {
  CUstream dependent = new_stream();
  gpu.crash_now(stream);
  EXPECT_OK(cuEventRecord(event, stream));
  EXPECT_OK(cuStreamWaitEvent(dependent, event, 0));
  add(dependent, 10);
  expect_told_once(dependent);
  EXPECT_EQ(read_word(word), 1U);
}

TEST_F(Promise, TheLegacyStreamCoversABlockingOne) {
  gpu.crash_now(new_stream(CU_STREAM_DEFAULT));
  add(nullptr, 10);
  expect_told_once(nullptr);
  EXPECT_EQ(read_word(word), 1U);
}

TEST_F(Promise, ABlockingStreamCoversTheLegacyOne) {
  CUstream blocking = new_stream(CU_STREAM_DEFAULT);
  gpu.crash_now(nullptr);
  add(blocking, 10);
  expect_told_once(blocking);
  EXPECT_EQ(read_word(word), 1U);
}

TEST_F(PromiseOnSim, AllWorkIsDroppedUntilTheCutButAnIdleStreamHasLostNothing) {
  CUstream other = new_stream();
  gpu.crash_now(stream);
  EXPECT_OK(cuStreamSynchronize(other));
  add(other, 10);
  expect_told_once(other);
  add(other, 100);
  EXPECT_OK(cuStreamSynchronize(other));
  EXPECT_EQ(read_word(word), 101U);
  expect_told_once(stream);
}

TEST_F(PromiseOnSim, WorkOnAnotherStreamThatWasUnfinishedIsLostToo) {
  CUstream bystander = new_stream();
  Worker owner(gpu.context);
  gpu.crash(stream);
  owner.run([&] { add(bystander, 10); });
  expect_told_once(stream);
  owner.run([&] { expect_told_once(bystander); });
  EXPECT_EQ(read_word(word), 1U);
}

TEST_F(PromiseOnSim, WorkThatAGoodWaitCoveredIsNotLost) {
  CUstream finished = new_stream();
  Worker other(gpu.context);
  add(finished, 10);
  EXPECT_OK(cuEventRecord(event, finished));
  EXPECT_OK(cuEventSynchronize(event));
  gpu.crash(stream);
  expect_told_once(stream);
  other.run([&] {
    EXPECT_OK(cuEventQuery(event));
    EXPECT_OK(cuStreamSynchronize(finished));
  });
  EXPECT_EQ(read_word(word), 11U);
}

TEST_F(PromiseOnSim, DestroyingTheStreamDoesNotHideItsLoss) {
  gpu.crash(stream);
  EXPECT_OK(cuStreamDestroy(stream));
  EXPECT_RESULT(cuCtxSynchronize(), illegal_address);
  EXPECT_OK(cuCtxSynchronize());
}

TEST_F(PromiseOnSim, AnEventOutlastsAnyNumberOfDestroyedStreams) {
  board::set_lag(1000);
  gpu.crash(stream);
  EXPECT_OK(cuEventRecord(event, stream));
  EXPECT_OK(cuStreamDestroy(stream));
  for (int i = 0; i < 100; ++i) {
    CUstream another = new_stream();
    add(another, 1);
    EXPECT_OK(cuEventRecord(new_event(), another));
    EXPECT_OK(cuStreamDestroy(another));
  }
  EXPECT_RESULT(cuEventSynchronize(event), illegal_address);
}

TEST_F(PromiseOnSim, AThreadStartedByOneThatWasNotToldIsOwedTheError) {
  gpu.crash(stream);
  add(stream, 10);
  Worker(gpu.context).run([&] { EXPECT_RESULT(cuCtxSynchronize(), illegal_address); });
  Worker(gpu.context).run([&] { expect_told_once(stream); });
  EXPECT_RESULT(cuCtxSynchronize(), illegal_address);
  EXPECT_EQ(read_word(word), 1U);
}

TEST_F(PromiseOnSim, AnotherThreadsResetDoesNotHideALoss) {
  Worker queuer(gpu.context);
  queuer.run([&] {
    gpu.crash();
    add(nullptr, 10);
  });
  EXPECT_RESULT(cuCtxSynchronize(), illegal_address);
  EXPECT_OK(cuDevicePrimaryCtxReset(0));
  const Gpu again;
  queuer.run([&] {
    EXPECT_RESULT(cuCtxSynchronize(), illegal_address);
    again.expect_working();
  });
}

TEST_F(Promise, EachThreadIsToldOnceWhoeverQueuedTheWork) {
  Worker queuer(gpu.context);
  Worker newcomer(nullptr);
  queuer.run([&] { gpu.crash(stream); });
  expect_told_once(stream);
  queuer.run([&] { expect_told_once(stream); });
  newcomer.run([&] {
    EXPECT_OK(cuCtxSetCurrent(gpu.context));
    expect_told_once(stream);
  });
  expect_recoveries(1);
}

TEST_F(Promise, NewWorkLiftsAStreamsMarkForBystandersButNotAnEvents) {
  gpu.crash(stream);
  EXPECT_OK(cuEventRecord(event, stream));
  expect_told_once(stream);
  Worker(gpu.context).run([&] { EXPECT_RESULT(cuCtxSynchronize(), illegal_address); });
  add(stream, 10);
  Worker(gpu.context).run([&] { EXPECT_OK(cuCtxSynchronize()); });
  Worker(gpu.context).run([&] { EXPECT_RESULT(cuEventSynchronize(event), illegal_address); });
}

TEST_F(PromiseOnSim, NewWorkDoesNotHideAThreadsOwnLossFromIt) {
  CUstream second = new_stream();
  gpu.crash(stream);
  add(second, 10);
  expect_told_once(stream);
  add(second, 100);
  expect_told_once(second);
  EXPECT_EQ(read_word(word), 101U);
}

TEST_F(Promise, AnEventThatAFinishedStreamWaitedForIsNotLost) {
  CUstream source = new_stream();
  add(source, 1);
  EXPECT_OK(cuEventRecord(event, source));
  EXPECT_OK(cuStreamWaitEvent(stream, event, 0));
  add(stream, 1);
  EXPECT_OK(cuStreamSynchronize(stream));
  gpu.fault();
  Worker(gpu.context).run([&] { EXPECT_OK(cuEventQuery(event)); });
}

TEST_F(Promise, EventsThatAGraphRecordedBeforeAFaultKeepTheirTimes) {
  CUevent end = new_event();
  CUgraphExec executable = instantiate(capture(stream, [&] {
    EXPECT_OK(cuEventRecordWithFlags(event, stream, CU_EVENT_RECORD_EXTERNAL));
    EXPECT_OK(gpu.run("spin", stream, int64_t{20'000'000}));
    EXPECT_OK(cuEventRecordWithFlags(end, stream, CU_EVENT_RECORD_EXTERNAL));
  }));
  EXPECT_OK(cuGraphLaunch(executable, stream));
  EXPECT_OK(cuStreamSynchronize(stream));
  std::array<float, 2> milliseconds{};
  EXPECT_OK(cuEventElapsedTime(milliseconds.data(), event, end));
  gpu.fault();
  EXPECT_OK(cuEventElapsedTime(&milliseconds[1], event, end));
  EXPECT_NEAR(milliseconds[1], milliseconds[0], 0.01);
}

TEST_F(Promise, EventsThatFinishedBeforeAFaultKeepTheirTimes) {
  CUevent middle = new_event();
  CUevent lost = new_event();
  CUevent end = new_event();
  const auto since_first = [&](CUevent later) {
    float milliseconds = -1;
    EXPECT_OK(cuEventElapsedTime(&milliseconds, event, later));
    return milliseconds;
  };
  EXPECT_OK(cuEventRecord(event, stream));
  EXPECT_OK(gpu.run("spin", stream, int64_t{20'000'000}));
  EXPECT_OK(cuEventRecord(middle, stream));
  EXPECT_OK(cuStreamSynchronize(stream));
  const float before = since_first(middle);
  gpu.crash(stream);
  EXPECT_OK(cuEventRecord(lost, stream));
  EXPECT_RESULT(cuStreamSynchronize(stream), illegal_address);
  EXPECT_OK(cuEventRecord(end, stream));
  EXPECT_OK(cuStreamSynchronize(stream));
  EXPECT_NEAR(since_first(middle), before, 0.01);
  EXPECT_GT(since_first(end), before);
  float milliseconds = 0;
  EXPECT_NE(cuEventElapsedTime(&milliseconds, event, lost), CUDA_SUCCESS);
}

// Only a wait tells, and nothing runs on a failed result.

TEST_F(Promise, CallsThatQueueWorkSucceedAndDropIt) {
  const CUdeviceptr source = new_word(2);
  unsigned* pinned = nullptr;
  EXPECT_OK(cuMemAllocHost(reinterpret_cast<void**>(&pinned), sizeof *pinned));
  *pinned = 3;
  gpu.crash_now();
  add(nullptr, 10);
  EXPECT_OK(cuMemsetD32(word, 4, 1));
  EXPECT_OK(cuMemsetD8Async(word, 5, 4, nullptr));
  EXPECT_OK(cuMemcpyDtoD(word, source, 4));
  EXPECT_OK(cuMemcpyHtoDAsync(word, pinned, 4, nullptr));
  EXPECT_OK(cuMemcpyDtoHAsync(pinned, source, 4, nullptr));
  EXPECT_OK(cuEventRecord(event, nullptr));
  expect_told_once(nullptr);
  EXPECT_EQ(read_word(word), 1U);
  EXPECT_EQ(*pinned, 3U);
}

TEST_F(PromiseOnSim, NoCallButAWaitUsesTheErrorUp) {
  size_t size = 0;
  void* pinned = nullptr;
  CUdeviceptr memory = 0;
  CUfunction function = gpu.kernel("add");
  const std::vector<std::function<CUresult()>> calls{
      [&] { return launch(function, stream, word, 1U, 10U); },
      [&] { return cuMemAlloc(&memory, 8 << 20); },
      [&] { return cuMemAllocHost(&pinned, 64); },
      [&] { return cuMemGetInfo(&size, &size); },
      [&] { return cuCtxGetLimit(&size, CU_LIMIT_STACK_SIZE); },
      [&] { return cuStreamDestroy(new_stream()); },
      [&] { return cuEventDestroy(new_event()); }};
  for (size_t i = 0; i < calls.size(); ++i) {
    SCOPED_TRACE(i);
    gpu.crash_now(stream);
    EXPECT_OK(calls[i]());
    expect_told_once(stream);
  }
  EXPECT_EQ(read_word(word), 1U);
}

TEST_F(PromiseOnSim, AHostFunctionBehindLostWorkIsNotCalled) {
  bool called = false;
  gpu.crash_now(stream);
  add(stream, 10);
  const CUhostFn call = [](void* flag) { *static_cast<bool*>(flag) = true; };
  EXPECT_RESULT(cuLaunchHostFunc(stream, call, &called), illegal_address);
  EXPECT_OK(cuStreamSynchronize(stream));
  EXPECT_FALSE(called);
}

TEST_F(Promise, AWorkerThatNeverWaitsIsNotStuck) {
  Worker worker(gpu.context);
  worker.run([&] {
    gpu.crash_now(stream);
    add(stream, 10);
  });
  EXPECT_RESULT(cuCtxSynchronize(), illegal_address);
  worker.run([&] {
    EXPECT_RESULT(gpu.run("add", stream, word, 1U, 10U), illegal_address);
    add(stream, 100);
  });
  expect_ok_or_lost(cuStreamSynchronize(stream));
  EXPECT_OK(cuStreamSynchronize(stream));
  EXPECT_EQ(read_word(word), 101U);
}

// Told once.

TEST_F(PromiseOnSim, OneWaitOnTheContextTellsForAllItsStreams) {
  CUstream second = new_stream();
  gpu.crash(stream);
  add(second, 10);
  EXPECT_OK(cuEventRecord(event, second));
  EXPECT_RESULT(cuCtxSynchronize(), illegal_address);
  EXPECT_OK(cuEventSynchronize(event));
  for (CUstream each : {stream, second}) {
    add(each, 100);
    EXPECT_OK(cuStreamSynchronize(each));
  }
  EXPECT_EQ(read_word(word), 201U);
}

TEST_F(PromiseOnSim, RecordingAnEventAgainClearsItsMark) {
  gpu.crash_now(stream);
  EXPECT_OK(cuEventRecord(event, stream));
  EXPECT_OK(cuEventRecord(event, new_stream()));
  EXPECT_OK(cuEventSynchronize(event));
  expect_told_once(stream);
}

TEST_F(Promise, AResetAfterTheErrorGivesAWorkingGpu) {
  gpu.fault();
  Worker(gpu.context).run([] { EXPECT_OK(cuDevicePrimaryCtxReset(0)); });
  const Gpu again;
  EXPECT_EQ(again.context, gpu.context);
  again.expect_working();
}

// Memory stays as the fault left it.

TEST_F(Promise, WritesMadeBeforeTheFaultStay) {
  const CUdeviceptr partial = new_word();
  add(stream, 10);
  EXPECT_OK(gpu.run("poke_both", stream, partial, nowhere, 77U));
  expect_told_once(stream);
  EXPECT_EQ(read_word(word), 11U);
  EXPECT_EQ(read_word(partial), 77U);
}

}  // namespace
}  // namespace scenario
