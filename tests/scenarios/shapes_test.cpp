// Programs of many shapes get an error for each job that was lost, and then go on.

#include <deque>

#include "library.hpp"

namespace scenario {
namespace {

struct Shapes : testing::Test {
  Gpu gpu;
  CUstream stream = new_stream();
  CUdeviceptr word = new_word(1);
  unsigned* pinned = nullptr;

  Shapes() {
    EXPECT_OK(cuMemAllocHost(reinterpret_cast<void**>(&pinned), 256 * sizeof *pinned));
    std::fill_n(pinned, 256, 0);
  }

  CUresult write(CUstream on, size_t index, unsigned value) const {
    return gpu.run(poke, on, address_of(pinned + index), value);
  }

  /// Recovers from a fault, and tells nobody.
  void lose_work_on(CUstream victim) const {
    gpu.crash_now(victim);
    EXPECT_OK(cuStreamDestroy(new_stream()));
  }
};
using ShapesOnSim = Shapes;

TEST_F(Shapes, EachLostJobFailsByItsStreamOrItsEventInAnyOrder) {
  const std::array streams{stream, stream, new_stream(), new_stream()};
  const std::array events{new_event(), new_event(), new_event()};
  lose_work_on(stream);
  for (size_t i = 0; i < streams.size(); ++i) {
    EXPECT_OK(write(streams.at(i), i, 1));
    if (i < events.size()) EXPECT_OK(cuEventRecord(events.at(i), streams.at(i)));
  }
  for (const size_t i : {1, 0, 2}) EXPECT_RESULT(cuEventSynchronize(events.at(i)), illegal_address);
  EXPECT_RESULT(cuStreamSynchronize(streams[3]), illegal_address);
  EXPECT_OK(cuCtxSynchronize());
}

TEST_F(Shapes, TheErrorOfOneJobDoesNotExcuseAStreamThatWaitsForTheNext) {
  const std::array events{new_event(), new_event()};
  CUstream consumer = new_stream();
  gpu.crash(stream);
  for (CUevent each : events) {
    EXPECT_OK(cuEventRecord(each, stream));
    EXPECT_OK(write(stream, 0, 1));
  }
  EXPECT_RESULT(cuEventSynchronize(events[0]), illegal_address);
  EXPECT_OK(cuStreamWaitEvent(consumer, events[1], 0));
  EXPECT_RESULT(cuStreamSynchronize(consumer), illegal_address);
}

TEST_F(Shapes, AThreadThatHeardFromALaunchStillPassesMarksOn) {
  CUevent event = new_event();
  CUstream consumer = new_stream();
  gpu.crash(stream);
  EXPECT_OK(cuEventRecord(event, stream));
  Worker(gpu.context).run([&] { EXPECT_RESULT(cuStreamSynchronize(stream), illegal_address); });
  EXPECT_RESULT(write(new_stream(), 0, 1), illegal_address);
  EXPECT_OK(cuStreamWaitEvent(consumer, event, 0));
  EXPECT_OK(write(consumer, 0, 1));
  Worker(gpu.context).run([&] { EXPECT_RESULT(cuStreamSynchronize(consumer), illegal_address); });
}

TEST_F(Shapes, WorkElsewhereLiftsNoMarkThatNoCallHasFailedFor) {
  Worker(gpu.context).run([&] { EXPECT_OK(write(new_stream(CU_STREAM_DEFAULT), 0, 1)); });
  gpu.crash(stream);
  EXPECT_RESULT(cuStreamSynchronize(stream), illegal_address);
  EXPECT_OK(write(stream, 1, 1));
  EXPECT_OK(cuMemFree(word));
  EXPECT_RESULT(cuCtxSynchronize(), illegal_address);
}

TEST_F(ShapesOnSim, EachCallbackBehindLostWorkFailsUntilTheirThreadGoesOn) {
  std::vector<CUresult> statuses;
  const CUstreamCallback note = [](CUstream, CUresult status, void* all) {
    static_cast<std::vector<CUresult>*>(all)->push_back(status);
  };
  lose_work_on(stream);
  for (size_t job = 0; job < 10; ++job) {
    cuMemsetD32Async(address_of(pinned + job), 1, 1, stream);
    EXPECT_OK(cuStreamAddCallback(stream, note, &statuses, 0));
  }
  EXPECT_OK(cuStreamSynchronize(stream));
  for (size_t job = 0; job < 10; ++job) EXPECT_EQ(statuses.at(job) == CUDA_SUCCESS, pinned[job] == 1) << job;
  EXPECT_OK(statuses.back());
}

TEST_F(Shapes, AProgramThatForksAndJoinsSeesOneError) {
  CUstream side = new_stream();
  CUevent event = new_event();
  const auto step = [&](CUdeviceptr target) {
    EXPECT_OK(cuEventRecord(event, stream));
    EXPECT_OK(cuStreamWaitEvent(side, event, 0));
    EXPECT_OK(gpu.run(poke, side, target, 5U));
    EXPECT_OK(cuEventRecord(event, side));
    EXPECT_OK(cuStreamWaitEvent(stream, event, 0));
    EXPECT_OK(write(stream, 0, 1));
    return cuStreamSynchronize(stream);
  };
  EXPECT_RESULT(step(nowhere), illegal_address);
  EXPECT_OK(step(word));
  EXPECT_OK(cuCtxSynchronize());
}

TEST_F(Shapes, EveryCollectorOnANewThreadFails) {
  Worker(gpu.context).run([&] { gpu.crash(); });
  for (int i = 0; i < 40; ++i) {
    Worker(gpu.context).run([&] {
      EXPECT_RESULT(cuMemcpyDtoH(pinned, word, sizeof *pinned), illegal_address);
    });
  }
}

TEST_F(Shapes, IdleThreadsTakeNewWorkOnceTheFaultIsHandled) {
  std::deque<Worker> pool;
  while (pool.size() < 64) pool.emplace_back(gpu.context).run([&] { gpu.expect_working(); });
  gpu.crash(new_stream(CU_STREAM_DEFAULT));
  EXPECT_RESULT(cuCtxSynchronize(), illegal_address);
  for (Worker& each : pool) each.run([&] { gpu.expect_working(); });
}

TEST_F(ShapesOnSim, ThreadsThatWaitBeforeTheyLaunchStopFailing) {
  gpu.fault();
  unsigned errors = 0;
  for (int i = 0; i < 40; ++i)
    Worker(gpu.context).run([&] { errors += cuCtxSynchronize() != CUDA_SUCCESS ? 1 : 0; });
  EXPECT_EQ(errors, 32U);
}

TEST_F(ShapesOnSim, AnUploadThatWasNeverWaitedForIsNotLostLongAfter) {
  EXPECT_OK(cuMemsetD32(word, 2, 1));
  EXPECT_OK(write(stream, 0, 1));
  EXPECT_OK(cuStreamSynchronize(stream));
  gpu.crash(stream);
  EXPECT_RESULT(cuStreamSynchronize(stream), illegal_address);
  EXPECT_EQ(read_word(word), 2U);
}

TEST_F(Shapes, ACopyToPageableMemoryAndAFreeAreWaits) {
  unsigned pageable = 0;
  const std::vector<std::function<CUresult()>> waits{
      [&] { return cuMemcpyDtoHAsync(&pageable, word, sizeof pageable, stream); },
      [&] { return cuMemFree(word); }, [&] { return cuMemFreeHost(pinned); }};
  for (const auto& wait : waits) {
    gpu.crash(stream);
    EXPECT_RESULT(wait(), illegal_address);
    take_any_error();
  }
  EXPECT_RESULT(cuMemFree(word), invalid_value);
}

TEST_F(Shapes, AThreadThatIsToldLastDeliversNothingLost) {
  bool is_delivered = false;
  gpu.crash(stream);
  Worker(gpu.context).run([&] { EXPECT_RESULT(cuStreamSynchronize(stream), illegal_address); });
  // Not through a helper, which a sanitizer would make store the result.
  cuMemsetD32Async(address_of(pinned), 1, 1, stream);
  cuMemsetD32Async(address_of(pinned + 1), 1, 1, stream);
  const CUhostFn deliver = [](void* flag) { *static_cast<bool*>(flag) = true; };
  EXPECT_RESULT(cuLaunchHostFunc(stream, deliver, &is_delivered), illegal_address);
  EXPECT_OK(cuStreamSynchronize(stream));
  EXPECT_FALSE(is_delivered);
  EXPECT_EQ(pinned[0] + pinned[1], 0U);
}

TEST_F(Shapes, AWaitForAValueThatLostWorkWasToWriteFails) {
  CUstream waiter = new_stream();
  // Before the cut, in a bystander after it, and once this thread has seen the writer's error.
  for (int when = 0; when < 3; ++when) {
    const auto wait = [&] {
      EXPECT_OK(cuStreamWaitValue32(waiter, address_of(pinned + when), 1, CU_STREAM_WAIT_VALUE_EQ));
      const bool has_ended = eventually([&] { return cuStreamQuery(waiter) == illegal_address; });
      pinned[when] = 1;
      EXPECT_TRUE(has_ended) << when;
    };
    lose_work_on(stream);
    EXPECT_OK(when == 2 ? cuStreamWriteValue32(stream, address_of(pinned + when), 1, 0)
                        : write(stream, when, 1));
    if (when == 0) wait();
    EXPECT_RESULT(cuStreamSynchronize(stream), illegal_address);
    if (when == 1) Worker(gpu.context).run(wait);
    if (when == 2) wait();
  }
}

TEST_F(Shapes, SoDoesOneForAValueThatALostKernelWasToWriteUnlessTheKernelIsLaunchedAgain) {
  CUstream waiter = new_stream();
  for (const bool is_launched_again : {false, true}) {
    *pinned = 0;
    lose_work_on(stream);
    EXPECT_OK(write(stream, 0, 1));
    EXPECT_RESULT(cuCtxSynchronize(), illegal_address);
    if (is_launched_again) EXPECT_OK(write(stream, 0, 1));
    EXPECT_OK(cuStreamWaitValue32(waiter, address_of(pinned), 1, CU_STREAM_WAIT_VALUE_EQ));
    CUresult result = CUDA_ERROR_NOT_READY;
    eventually([&] {
      return cuStreamQuery(stream) != CUDA_ERROR_NOT_READY &&
             (result = cuStreamQuery(waiter)) != CUDA_ERROR_NOT_READY;
    });
    *pinned = 1;
    EXPECT_RESULT(result, is_launched_again ? CUDA_SUCCESS : illegal_address);
  }
}

TEST_F(Shapes, AWaitForAValueThatIsThereOrOnItsWaySucceedsAfterAFault) {
  gpu.fault();
  *pinned = 3;
  EXPECT_OK(cuMemsetD32Async(word, 2, 1, stream));
  EXPECT_OK(cuStreamWaitValue32(stream, address_of(pinned), 2, CU_STREAM_WAIT_VALUE_GEQ));
  EXPECT_OK(cuStreamWaitValue32(stream, word, 2, CU_STREAM_WAIT_VALUE_EQ));
  EXPECT_OK(cuStreamSynchronize(stream));
}

TEST_F(Shapes, ABatchOfCopiesToPageableMemoryIsAWait) {
  unsigned result = 0;
  CUdeviceptr to = address_of(&result);
  size_t size = sizeof result, first = 0;
  CUmemcpyAttributes attributes{};
  attributes.srcAccessOrder = CU_MEMCPY_SRC_ACCESS_ORDER_STREAM;
  lose_work_on(stream);
  EXPECT_RESULT(cuMemcpyBatchAsync(&to, &word, &size, 1, &attributes, &first, 1, stream), illegal_address);
  EXPECT_OK(cuMemcpyBatchAsync(&to, &word, &size, 1, &attributes, &first, 1, stream));
  EXPECT_OK(cuStreamSynchronize(stream));
  EXPECT_EQ(result, 1U);
}

/// A producer that never waits makes each frame in two steps, on two streams that wait for each other.
struct Producer : Shapes, testing::WithParamInterface<bool> {
  static constexpr unsigned frames = 60;
  static constexpr unsigned lag = 2;
  CUstream second = new_stream();
  CUevent half = new_event();
  std::vector<CUevent> done;

  void make_checking(unsigned frame) {
    if (frame > 0) expect_ok_or_lost(cuStreamWaitEvent(stream, done[frame - 1], 0));
    expect_ok_or_lost(gpu.run(poke, stream, frame == 5 ? nowhere : word, frame + 1));
    expect_ok_or_lost(cuEventRecord(half, stream));
    expect_ok_or_lost(cuStreamWaitEvent(second, half, 0));
    expect_ok_or_lost(cuMemcpyDtoHAsync(pinned + frame, word, sizeof *pinned, second));
    expect_ok_or_lost(cuEventRecord(done[frame], second));
  }

  void make_blindly(unsigned frame) {
    if (frame > 0) cuStreamWaitEvent(stream, done[frame - 1], 0);
    gpu.run(poke, stream, frame == 5 ? nowhere : word, frame + 1);
    cuEventRecord(half, stream);
    cuStreamWaitEvent(second, half, 0);
    cuMemcpyDtoHAsync(pinned + frame, word, sizeof *pinned, second);
    cuEventRecord(done[frame], second);
  }
};

INSTANTIATE_TEST_SUITE_P(, Producer, testing::Bool(), [](const testing::TestParamInfo<bool>& each) {
  return each.param ? "checking" : "blind";
});

TEST_P(Producer, GivesNoWrongFrameAndRecovers) {
  while (done.size() < frames + lag) done.push_back(new_event());
  Worker producer(gpu.context);
  unsigned last_failed = 0;
  for (unsigned next = 0; next < frames + lag; ++next) {
    producer.run([&] { GetParam() ? make_checking(next) : make_blindly(next); });
    if (next < lag) continue;
    const unsigned frame = next - lag;
    if (expect_ok_or_lost(cuEventSynchronize(done[frame]))) {
      EXPECT_EQ(pinned[frame], frame + 1);
    } else {
      last_failed = frame;
    }
  }
  EXPECT_GE(last_failed, 5U);
  EXPECT_LT(last_failed, GetParam() ? 15U : 25U);
}

TEST_F(ShapesOnSim, ThousandsOfLinkedStreamsAreEachLost) {
  board::set_lag(100'000);
  std::vector<CUstream> streams(4000 / thinning);
  std::generate(streams.begin(), streams.end(), [] { return new_stream(); });
  std::reverse(streams.begin(), streams.end());
  CUevent event = new_event();
  gpu.crash(stream);
  EXPECT_OK(cuEventRecord(event, stream));
  for (CUstream each : streams) {
    EXPECT_OK(cuStreamWaitEvent(each, event, 0));
    EXPECT_OK(cuEventRecord(event, each));
  }
  for (CUstream each : streams) EXPECT_RESULT(cuStreamSynchronize(each), illegal_address);
  EXPECT_OK(cuCtxSynchronize());
}

TEST_F(ShapesOnSim, AnAttemptFailsIfItEndsAContextThatACaptureKeepsItFromWaitingFor) {
  const Gpu second(1);
  EXPECT_OK(cuCtxSetCurrent(gpu.context));
  board::set_lag(100);
  EXPECT_OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_RELAXED));
  const auto work = [&] {
    EXPECT_OK(cuCtxPushCurrent(second.context));
    EXPECT_OK(second.run("spin", nullptr, int64_t{0}));
    EXPECT_OK(cuCtxPopCurrent(nullptr));
    EXPECT_OK(cuDevicePrimaryCtxReset(1));
  };
  EXPECT_THROW(unstick::attempt({}, work), unstick::Error);
}

}  // namespace
}  // namespace scenario
