// A kernel that hangs is ended and named, and work that is only slow is spared.

#include <sys/wait.h>

#include <atomic>
#include <csignal>
#include <mutex>

#include "harness.hpp"

namespace scenario {
namespace {

constexpr CUresult timeout = CUDA_ERROR_LAUNCH_TIMEOUT;
constexpr int64_t briefly = 20'000'000;        // In nanoseconds.
constexpr unsigned two_deadlines = 1'000'000;  // In microseconds.

/// A program under a deadline, which can see a hung kernel's progress with no call.
struct Watched {
  Watched() { EXPECT_OK(cuMemHostRegister(progress.data(), sizeof progress, CU_MEMHOSTREGISTER_DEVICEMAP)); }

  void hang() const { EXPECT_OK(gpu.run("spin_in_view", stream, progress.data(), for_ever)); }
  void add(CUstream to) const { EXPECT_OK(gpu.run("add", to, word, 1U, 1U)); }

  void queue_brief_kernels(int count) const {
    for (int i = 0; i < count; ++i) EXPECT_OK(gpu.run("spin", stream, briefly));
  }

  static void expect_stopped() {
    if (is_simulated()) {
      EXPECT_EQ(board::count(board::Live::running_kernel), 0);
    } else {
      const unsigned beats = std::atomic_ref(progress[0]);
      usleep(300'000);
      EXPECT_NE(beats, 0U);
      EXPECT_EQ(std::atomic_ref(progress[0]), beats) << "it runs on";
    }
    EXPECT_EQ(std::atomic_ref(progress[1]), 0U) << "it ran to its end";
  }

  void expect_ended() const {
    EXPECT_RESULT(cuStreamSynchronize(stream), timeout);
    expect_stopped();
    EXPECT_OK(cuStreamSynchronize(stream));
  }

  void expect_ended_and_stuck(const std::string& reason) const {
    EXPECT_RESULT(cuStreamSynchronize(stream), timeout);
    expect_stuck(timeout);
    EXPECT_FALSE(only("deadline").recovered);
    EXPECT_PRED2(mentions, only("deadline").reason, reason);
  }

  /// For a program that has added to the word once.
  void expect_undisturbed() const {
    EXPECT_OK(cuCtxSynchronize());
    EXPECT_EQ(read_word(word), 6U);
    EXPECT_TRUE(report().empty());
  }

  alignas(4096) static inline std::array<unsigned, 1024> progress{};
  Gpu gpu = gpu_with("UNSTICK_DEADLINE", "500ms");
  CUstream stream = new_stream();
  CUdeviceptr word = new_word(5);
};

TEST(Deadline, EndsALaunchAndNamesIt) {
  const Watched program;
  testing::internal::CaptureStderr();
  program.add(program.stream);
  program.hang();
  program.add(program.stream);
  program.expect_ended();
  const std::string said = testing::internal::GetCapturedStderr();
  EXPECT_EQ(read_word(program.word), 6U);
  program.gpu.expect_working();

  expect_recoveries(1);
  const Reported event = only("deadline");
  EXPECT_EQ(event.error, name_of(timeout));
  EXPECT_EQ(event.kernel, "spin_in_view");
  EXPECT_EQ(std::stod(event["deadline_ms"]), 500);
  EXPECT_PRED2(mentions, said, "spin_in_view");
  for (const char* of_the_mechanism : {"unstick_stop", "ILLEGAL", "illegal", "ssert"})
    EXPECT_EQ(occurrences(said, of_the_mechanism), 0U) << said;
}

TEST(Deadline, EndsAGraphTwiceInARow) {
  const Watched program;
  CUgraphExec graph = instantiate(capture(program.stream, [&] { program.hang(); }));
  for (int i = 0; i < 2; ++i) {
    EXPECT_OK(cuGraphLaunch(graph, program.stream));
    program.expect_ended();
  }
  expect_recoveries(2);
  for (const Reported& event : report()) {
    EXPECT_EQ(event.event, "deadline");
    EXPECT_EQ(event.kernel, "spin_in_view");
    EXPECT_EQ(event["launches/0/in_graph"], "true");
  }
}

TEST(Deadline, FreesTheGpuOfAProgramThatMakesNoCall) {
  const Watched program;
  program.hang();
  ASSERT_TRUE(eventually([] { return !report().empty(); }));
  Watched::expect_stopped();
  program.expect_ended();
  expect_recoveries(1);
}

TEST(Deadline, NamesTheOverdueKernelAndNotOneThatCameLaterOnAnotherStream) {
  const Watched program;
  CUstream other = new_stream();
  CUfunction spin = program.gpu.kernel("spin");
  program.hang();
  usleep(two_deadlines / 4);
  EXPECT_OK(launch(spin, other, for_ever));
  program.expect_ended();
  EXPECT_EQ(report().at(0).kernel, "spin_in_view");
}

TEST(Deadline, GivesACallbackTheTimeout) {
  static std::atomic<int> sum_of_statuses = 0;
  const Watched program;
  const auto note = [](CUstream, CUresult status, void*) { sum_of_statuses += status; };
  program.hang();
  EXPECT_OK(cuStreamAddCallback(program.stream, note, nullptr, 0));
  program.expect_ended();
  EXPECT_EQ(sum_of_statuses, timeout);
}

TEST(Deadline, EndsAHangWhoseCallbackNeedsALockThatTheWaiterHolds) {
  static std::mutex lock;
  static std::atomic<CUresult> told = CUDA_SUCCESS;
  const Watched program;
  const auto note = [](CUstream, CUresult status, void*) {
    const std::lock_guard held(lock);
    told = status;
    told.notify_all();
  };
  {
    const std::lock_guard held(lock);
    program.hang();
    EXPECT_OK(cuStreamAddCallback(program.stream, note, nullptr, 0));
    program.expect_ended();
  }
  told.wait(CUDA_SUCCESS);
  EXPECT_EQ(told, timeout);
  program.gpu.expect_working();
}

TEST(Deadline, RunsTheCallbacksBehindAHangInOrder) {
  static std::string order;
  const Watched program;
  const auto slow = [](CUstream, CUresult, void*) {
    std::this_thread::sleep_for(std::chrono::milliseconds(300));
    order += "slow, ";
  };
  program.hang();
  EXPECT_OK(cuStreamAddCallback(program.stream, slow, nullptr, 0));
  EXPECT_OK(cuLaunchHostFunc(
      program.stream, [](void*) {}, nullptr));
  EXPECT_OK(cuStreamAddCallback(
      program.stream, [](CUstream, CUresult, void*) { order += "quick"; }, nullptr, 0));
  program.expect_ended();
  EXPECT_EQ(order, "slow, quick");
}

TEST(DeadlineOnSim, FailsLoudlyIfAHostFunctionKeepsTheContextFromEnding) {
  static std::atomic<bool> has_begun = false, may_return = false;
  board::set_schedule_seed(1);  // So that streams run side by side.
  const Watched program;
  const auto block = [](void*) {
    has_begun = true;
    has_begun.notify_all();
    may_return.wait(false);
  };
  EXPECT_OK(cuLaunchHostFunc(new_stream(), block, nullptr));
  has_begun.wait(false);
  program.hang();
  program.expect_ended_and_stuck("a host function may be blocked");
  may_return = true;
  may_return.notify_all();
}

TEST(Deadline, PastMaxRecoveriesStillEndsTheKernel) {
  set_option("UNSTICK_MAX_RECOVERIES", "0");
  const Watched program;
  program.hang();
  program.expect_ended_and_stuck("max-recoveries");
  Watched::expect_stopped();
  EXPECT_OK(cuDevicePrimaryCtxReset(0));
  Gpu().expect_working();
}

TEST(Deadline, ThatWouldLoseTheHeapStillEndsTheKernelAndHoldsAfterAReset) {
  const Watched program;
  EXPECT_OK(program.gpu.run("poke_through_heap", program.stream, program.word, 1U));
  program.hang();
  program.expect_ended_and_stuck("device heap");
  Watched::expect_stopped();
  EXPECT_OK(cuDevicePrimaryCtxReset(0));
  const Watched again;
  again.hang();
  again.expect_ended();
  again.gpu.expect_working();
}

TEST(DeadlineOnSim, LeavesManagedMemoryToTheProgramUntilItResets) {
  const Watched program;
  auto* managed = reinterpret_cast<unsigned*>(new_managed());
  *managed = 3;
  program.hang();
  program.expect_ended_and_stuck("managed memory");
  EXPECT_EQ(*managed, 3U);
  EXPECT_OK(cuDevicePrimaryCtxReset(0));
  Watched::expect_stopped();
  Gpu().expect_working();
}

TEST(DeadlineOnSim, HoldsOnASecondDevice) {
  const Watched program;
  EXPECT_OK(Gpu(1).run("spin", nullptr, for_ever));
  EXPECT_RESULT(cuCtxSynchronize(), timeout);
  Watched::expect_stopped();
  EXPECT_EQ(only("deadline").device, 1);
}

TEST(Deadline, HoldsAfterDrillsAndDuringOne) {
  set_option("UNSTICK_DRILL", "1");
  const Watched program;
  CUstream idle = new_stream();
  program.queue_brief_kernels(2);
  program.add(program.stream);
  EXPECT_OK(cuStreamSynchronize(idle));
  expect_recoveries(2);
  program.hang();
  EXPECT_OK(cuStreamSynchronize(idle));
  program.expect_ended();
  EXPECT_EQ(only("deadline").kernel, "spin_in_view");
  EXPECT_EQ(read_word(program.word), 6U);
}

TEST(Deadline, DoesNotHoldUpAnExit) {
  const Aftermath left = until_exit([] { Watched().hang(); });
  EXPECT_TRUE(left.report.empty());
  EXPECT_EQ(left.errors, "");
}

TEST(DeadlineOnSim, IsRefusedUnderMps) {
  set_option("SIM_MPS", "1");
  const Aftermath left = until_exit([] {
    const Watched program;
    EXPECT_OK(program.gpu.run("spin", program.stream, int64_t{two_deadlines} * 1000));
    program.add(program.stream);
    program.expect_undisturbed();
  });
  EXPECT_EQ(occurrences(left.errors, "\n"), 1U) << left.errors;
  EXPECT_PRED2(mentions, left.errors, "MPS");
}

TEST(NotAHang, ALongQueueOfBriefKernelsOrAStreamThatWaitsForIt) {
  const Watched program;
  CUstream consumer = new_stream();
  CUevent produced = new_event();
  program.gpu.expect_working();
  program.queue_brief_kernels(50);
  EXPECT_OK(cuEventRecord(produced, program.stream));
  EXPECT_OK(cuStreamWaitEvent(consumer, produced, 0));
  program.add(consumer);
  program.expect_undisturbed();
}

TEST(NotAHang, ASlowHostFunctionBetweenKernels) {
  const Watched program;
  const auto dawdle = [](void*) { usleep(two_deadlines); };
  program.queue_brief_kernels(1);
  EXPECT_OK(cuLaunchHostFunc(program.stream, dawdle, nullptr));
  program.add(program.stream);
  program.expect_undisturbed();
}

TEST(NotAHangOnSim, AGraphWithASlowHostNode) {
  const Watched program;
  const auto dawdle = [](void*) { usleep(two_deadlines); };
  CUgraph graph = capture(program.stream, [&] {
    program.queue_brief_kernels(1);
    EXPECT_OK(cuLaunchHostFunc(program.stream, dawdle, nullptr));
    program.add(program.stream);
  });
  EXPECT_OK(cuGraphLaunch(instantiate(graph), program.stream));
  program.expect_undisturbed();
}

TEST(NotAHang, AStoppedProcess) {
  const pid_t child = start_child([] {
    const Watched program;
    program.queue_brief_kernels(10);
    program.add(program.stream);
    // Lets the watcher see one of them running.
    usleep(50'000);
    raise(SIGSTOP);
    program.expect_undisturbed();
    return 0;
  });
  int status = 0;
  ASSERT_EQ(waitpid(child, &status, WUNTRACED), child);
  ASSERT_TRUE(WIFSTOPPED(status));
  usleep(two_deadlines);
  kill(child, SIGCONT);
  EXPECT_EQ(finish_child(child), 0);
}

TEST(NotAHang, ALongCaptureWhoseGraphHoldsOnlyTheProgramsWork) {
  const Watched program;
  CUstream captured = new_stream();
  program.queue_brief_kernels(1);
  CUgraph graph = capture(captured, [&] {
    program.add(captured);
    usleep(two_deadlines);
  });
  size_t nodes = 0;
  EXPECT_OK(cuGraphGetNodes(graph, nullptr, &nodes));
  EXPECT_EQ(nodes, 1U);
  EXPECT_OK(cuGraphLaunch(instantiate(graph), captured));
  program.expect_undisturbed();
}

TEST(NotAHang, AFaultThatNobodyWaitsFor) {
  const Watched program;
  // So that the fault comes after the last call.
  program.queue_brief_kernels(2);
  program.gpu.crash(program.stream);
  usleep(two_deadlines);
  EXPECT_RESULT(cuStreamSynchronize(program.stream), illegal_address);
  expect_recoveries(1);
  EXPECT_EQ(last_fault().error, name_of(illegal_address));
  EXPECT_EQ(last_fault().kernel, poke_demangled);
}

// The simulator must be as stubborn as a GPU, or the tests of deadlines would prove nothing on it.
TEST(BareOnSim, AHungKernelOutlastsAFaultUntilItsContextEnds) {
  const Gpu gpu;
  EXPECT_OK(gpu.run("spin", nullptr, for_ever));
  EXPECT_RESULT(cuStreamQuery(nullptr), CUDA_ERROR_NOT_READY);
  board::raise(illegal_address);
  expect_stuck(illegal_address);
  EXPECT_EQ(board::count(board::Live::running_kernel), 1);
  EXPECT_OK(cuDevicePrimaryCtxReset(0));
  EXPECT_EQ(board::count(board::Live::running_kernel), 0);
}

}  // namespace
}  // namespace scenario
