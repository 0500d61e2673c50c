// Only an error that reaches the program is used up.

#include "harness.hpp"
#include "stand_ins.hpp"

namespace scenario {
namespace {

struct Unheard : testing::Test {
  Gpu gpu;
  CUstream stream = new_stream();
  CUevent event = new_event();
  CUdeviceptr word = new_word(1);

  void expect_working_again() const {
    take_any_error();
    EXPECT_OK(gpu.run("add", stream, word, 1U, 100U));
    EXPECT_OK(cuStreamSynchronize(stream));
    EXPECT_EQ(read_word(word), 101U);
  }
};
using UnheardOnSim = Unheard;

TEST_F(Unheard, AnIgnoredWaitLeavesTheErrorToTheNextCheckedCall) {
  gpu.crash(stream);
  cuStreamSynchronize(stream);
  EXPECT_RESULT(cuEventDestroy(event), illegal_address);
  expect_working_again();
}

TEST_F(UnheardOnSim, AProgramThatIgnoresAllItsWaitsGetsOneErrorAndRunsNothingBeforeIt) {
  CUfunction add = gpu.kernel("add");
  gpu.crash(stream);
  cuStreamSynchronize(stream);
  // Not through a helper, which a sanitizer would make store the result.
  unsigned count = 1;
  unsigned amount = 10;
  CUdeviceptr target = word;
  std::array<void*, 3> arguments{&target, &count, &amount};
  cuLaunchKernel(add, 1, 1, 1, 1, 1, 1, 0, stream, arguments.data(), nullptr);
  EXPECT_RESULT(cuEventRecord(event, stream), illegal_address);
  for (int round = 0; round < 3; ++round) {
    EXPECT_OK(gpu.run("add", stream, word, 1U, 100U));
    cuStreamSynchronize(stream);
    EXPECT_OK(cuEventRecord(event, stream));
  }
  EXPECT_EQ(read_word(word), 301U);
}

TEST_F(Unheard, AWaitThatALibrarySwallowsUsesNothingUp) {
  gpu.crash(stream);
  swallow_in_cufft();
  EXPECT_RESULT(cuStreamSynchronize(stream), illegal_address);
  swallow_in_cufft();
  expect_working_again();
}

TEST_F(UnheardOnSim, APlanWhoseWorkIsDroppedFails) {
  gpu.crash_now(stream);
  EXPECT_OK(cuStreamDestroy(new_stream()));
  EXPECT_RESULT(plan_in_cufft(word), illegal_address);
  expect_working_again();
}

TEST_F(UnheardOnSim, SoDoesOneWhoseWorkIsBehindAFaultThatIsStillToCome) {
  CUdeviceptr table = 0;
  board::set_lag(100);
  gpu.crash(nullptr);
  EXPECT_RESULT(plan_anew_in_cufft(&table), illegal_address);
  take_any_error();
  EXPECT_OK(plan_anew_in_cufft(&table));
  gpu.fault();
  EXPECT_EQ(read_word(table), 7U);
}

TEST_F(UnheardOnSim, AndSoDoesAGeneratorsFirstUse) {
  for (const bool is_noticed : {true, false}) {
    CUdeviceptr table = 0;
    board::set_lag(is_noticed ? 0 : 100);
    gpu.crash(nullptr);
    EXPECT_RESULT(generate_in_curand(&table), illegal_address);
    take_any_error();
    EXPECT_OK(generate_in_curand(&table));
    EXPECT_EQ(read_word(table), 7U);
  }
}

TEST_F(UnheardOnSim, LosingAPlansWorkThatCouldNotBeWaitedForDeclines) {
  CUdeviceptr table = 0;
  board::set_lag(100);
  gpu.crash(nullptr);
  capture(stream, [&] { EXPECT_OK(plan_anew_in_cufft(&table)); });
  EXPECT_RESULT(cuCtxSynchronize(), illegal_address);
  expect_declined("plan or handle");
}

TEST_F(Unheard, AProducerThatLaunchesOnlyThroughALibraryHearsFromItsNextCheckedCall) {
  gpu.crash(stream);
  Worker(gpu.context).run([&] { EXPECT_RESULT(cuStreamSynchronize(stream), illegal_address); });
  EXPECT_OK(execute_in_cufft(word, stream));
  EXPECT_RESULT(cuEventRecord(event, stream), illegal_address);
  EXPECT_EQ(read_word(word), 1U);
  EXPECT_OK(execute_in_cufft(word, stream));
  take_any_error();
  EXPECT_EQ(read_word(word), 7U);
}

TEST_F(Unheard, AnAllocatorsPollNeitherFailsNorUsesTheErrorUp) {
  gpu.crash(stream);
  EXPECT_OK(cuEventRecord(event, stream));
  EXPECT_OK(poll([&] { return poll_in_allocator(event); }));
  EXPECT_RESULT(cuEventQuery(event), illegal_address);
  Worker(gpu.context).run([&] { EXPECT_OK(poll_in_allocator(event)); });
}

TEST_F(Unheard, CublasGetsTheErrorFromItsResultAndNotFromItsWorkspace) {
  unsigned result = 0;
  gpu.crash(nullptr);
  EXPECT_RESULT(dot_in_cublas(event, word, &result), illegal_address);
  EXPECT_OK(dot_in_cublas(event, word, &result));
  EXPECT_EQ(result, 1U);

  gpu.crash(nullptr);
  cuCtxSynchronize();
  EXPECT_RESULT(dot_in_cublas(event, word, &result), illegal_address);
  EXPECT_OK(dot_in_cublas(event, word, &result));
}

TEST_F(Unheard, CublasWorksOnAnotherThreadAfterAFailedCall) {
#ifdef __SANITIZE_THREAD__
  GTEST_SKIP() << "TSan doesn't know that a mutex can change its owner";
#endif
  unsigned result = 0;
  gpu.crash(nullptr);
  EXPECT_RESULT(dot_in_cublas(event, word, &result), illegal_address);
  Worker(gpu.context).run([&] {
    take_any_error();
    EXPECT_OK(dot_in_cublas(event, word, &result));
  });
  EXPECT_EQ(result, 1U);
  EXPECT_OK(dot_in_cublas(event, word, &result));
}

struct CublasOnSim : Unheard {};

TEST_F(CublasOnSim, AThreadThatWasAlreadyWaitingForTheHandleGoesOn) {
#ifdef __SANITIZE_THREAD__
  GTEST_SKIP() << "TSan doesn't know that a mutex can change its owner";
#endif
  start_cublas();
  unsigned result = 0;
  std::thread other;
  board::set_lag(100);
  gpu.crash(nullptr);
  board::hold_next("cuEventQuery", [&] {
    other = std::thread([&] {
      EXPECT_OK(cuCtxSetCurrent(gpu.context));
      EXPECT_TRUE(eventually([&] { return dot_in_cublas(event, word, &result) == CUDA_SUCCESS; }));
    });
    usleep(100'000);
  });
  unsigned lost = 0;
  EXPECT_RESULT(dot_in_cublas(event, word, &lost), illegal_address);
  other.join();
  EXPECT_EQ(result, 1U);
}

extern "C" CUresult dot_in_static_cublas(CUdeviceptr word, unsigned* result) asm("cublasDdotStandIn");
CUresult dot_in_static_cublas(CUdeviceptr word, unsigned* result) {
  static pthread_mutex_t of_handle = PTHREAD_MUTEX_INITIALIZER;
  pthread_mutex_lock(&of_handle);
  const CUresult copied = cuMemcpyDtoH(result, word, sizeof *result);
  if (copied == CUDA_SUCCESS) pthread_mutex_unlock(&of_handle);
  return copied;
}

TEST_F(CublasOnSim, ARoutineThatIsLinkedStaticallyCanBeRetried) {
#ifdef __SANITIZE_THREAD__
  GTEST_SKIP() << "TSan gives the program its own malloc, and the handle then keeps a lock";
#endif
  unsigned result = 0;
  gpu.crash(nullptr);
  EXPECT_RESULT(dot_in_static_cublas(word, &result), illegal_address);
  EXPECT_OK(dot_in_static_cublas(word, &result));
  EXPECT_EQ(result, 1U);
}

struct XlaOnSim : Unheard {
  std::array<std::atomic<int>, 34> outcomes{};

  void execute(size_t index, CUdeviceptr on) {
    xla_execute(gpu.kernel("add"), stream, on, &outcomes.at(index));
  }

  /// As XLA does, another thread looks at the stream while this one waits for the host function.
  int outcome(size_t index) {
    Worker(gpu.context).run([&] { EXPECT_OK(poll([&] { return xla_monitor(stream); })); });
    EXPECT_TRUE(eventually([&] { return outcomes.at(index) != 0; }));
    return outcomes.at(index);
  }
};

TEST_F(XlaOnSim, PendingOperationsFailAndTheNextSucceeds) {
  board::set_lag(100);
  execute(0, nowhere);
  execute(1, word);
  EXPECT_LT(outcome(0), 0);
  EXPECT_LT(outcome(1), 0);
  execute(2, word);
  EXPECT_EQ(outcome(2), 1);
  EXPECT_EQ(read_word(word), 2U);
}

// XLA has looked at the next operation's inputs by the time that it waits for room in the queue.
TEST_F(XlaOnSim, TheOperationAfterAFullQueueFails) {
  board::set_lag(1000);
  for (size_t i = 0; i < 32; ++i) execute(i, i == 0 ? nowhere : word);
  EXPECT_LT(outcome(31), 0);
  execute(32, word);
  EXPECT_LT(outcome(32), 0);
  execute(33, word);
  EXPECT_EQ(outcome(33), 1);
  EXPECT_EQ(read_word(word), 2U);
}

// So has a thread that is merely slow to make its first call.
TEST_F(XlaOnSim, TheNextOperationOfAThreadThatWasRunningFails) {
  board::set_lag(100);
  execute(0, nowhere);
  std::thread monitor([&] { EXPECT_OK(poll([&] { return xla_monitor(stream); })); });
  while (outcomes[0] == 0) {
  }
  monitor.join();
  execute(1, word);
  EXPECT_LT(outcome(1), 0);
  execute(2, word);
  EXPECT_EQ(outcome(2), 1);
}

TEST_F(XlaOnSim, AnOperationThatMeetsTheFaultFails) {
  board::set_lag(0);
  execute(0, nowhere);
  EXPECT_LT(outcome(0), 0);
  execute(1, word);
  EXPECT_EQ(outcome(1), 1);
}

TEST_F(XlaOnSim, ALoopGetsTheErrorFromItsNextLaunchAndNotFromItsWait) {
  EXPECT_RESULT(xla_loop(gpu.kernel("add"), stream, nowhere), illegal_address);
  EXPECT_OK(xla_loop(gpu.kernel("add"), stream, word));
  EXPECT_EQ(read_word(word), 11U);
}

TEST(Exit, SaysSoIfAFaultWasNeverSeen) {
  const std::string warning = "never saw that its GPU work failed with CUDA_ERROR_ILLEGAL_ADDRESS";
  const auto errors_after = [](void (*then)()) {
    return until_exit([&] { Gpu().crash_now(), then(); }).errors;
  };
  EXPECT_EQ(occurrences(errors_after([] { usleep(is_simulated() ? 0 : 1'500'000); }), warning), 1U);
  EXPECT_EQ(occurrences(errors_after([] { cuCtxSynchronize(), usleep(1); }), warning), 1U);
  EXPECT_EQ(occurrences(errors_after(take_any_error), warning), 0U);
}

}  // namespace
}  // namespace scenario
