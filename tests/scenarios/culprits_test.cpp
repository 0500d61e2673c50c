// Finding the guilty kernel: one that hangs is ended, one that faults is named, and the innocent are spared.

#include <sys/wait.h>

#include <atomic>
#include <csignal>
#include <set>

#include "harness.hpp"

namespace scenario {
namespace {

using Names = std::multiset<std::string>;

constexpr CUresult timeout = CUDA_ERROR_LAUNCH_TIMEOUT;
constexpr int64_t briefly = 20'000'000;
constexpr int64_t for_ever = 8'000'000'000;
constexpr unsigned two_deadlines = 1'000'000;  // In microseconds, and the others in nanoseconds.

Names suspects_of(const Reported& event) { return {event.suspects.begin(), event.suspects.end()}; }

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

TEST(Deadline, PastMaxRecoveriesStillEndsTheKernel) {
  set_option("UNSTICK_MAX_RECOVERIES", "0");
  const Watched program;
  program.hang();
  program.expect_ended_and_stuck("max-recoveries");
  Watched::expect_stopped();
  EXPECT_OK(cuDevicePrimaryCtxReset(0));
  Gpu().expect_working();
}

TEST(Deadline, ThatWouldLoseAVariableStillEndsTheKernelAndHoldsAfterAReset) {
  const Watched program;
  EXPECT_OK(program.gpu.run("count_launch", program.stream, program.word));
  program.hang();
  program.expect_ended_and_stuck("launches_counted");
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

struct Traced : testing::Test {
  Gpu gpu = gpu_with("UNSTICK_TRACE", "1");
  CUstream stream = new_stream();
  CUdeviceptr word = new_word();
};

TEST_F(Traced, OneBadLaunchAmongFiftyIsNamed) {
  board::set_lag(1000);
  for (unsigned i = 0; i < 50; ++i)
    EXPECT_OK(i == 30 ? gpu.run(poke, stream, nowhere, 1U) : gpu.run("add", stream, word, 1U, 1U));
  EXPECT_RESULT(cuStreamSynchronize(stream), illegal_address);
  EXPECT_EQ(read_word(word), 30U);
  const Reported fault = last_fault();
  EXPECT_EQ(fault.kernel, poke_demangled);
  EXPECT_EQ(suspects_of(fault), Names{poke_demangled});
  EXPECT_EQ(fault["traced"], "true");
  // A GPU may fault before all are queued.
  if (is_simulated()) {
    EXPECT_EQ(fault["launches/0/queued_behind"], "19");
  }
}

TEST_F(Traced, EachBusyStreamHasOneSuspect) {
  static std::atomic<bool> all_are_queued = false;
  const auto hold = [](void*) { eventually([] { return all_are_queued.load(); }); };
  CUstream other = new_stream();
  // Loading a kernel may wait for the GPU, so each has run before the stream is held.
  for (CUstream each : {stream, other}) {
    EXPECT_OK(gpu.run("add", each, word, 0U, 0U));
    EXPECT_OK(gpu.run(poke, each, word, 0U));
    EXPECT_OK(gpu.run("spin", each, int64_t{0}));
  }
  EXPECT_OK(cuCtxSynchronize());

  EXPECT_OK(cuLaunchHostFunc(stream, hold, nullptr));
  EXPECT_OK(gpu.run("add", stream, word, 1U, 1U));
  gpu.crash(stream);
  EXPECT_OK(gpu.run("spin", other, for_ever));
  for (CUstream each : {stream, other}) EXPECT_OK(gpu.run("add", each, word, 1U, 1U));
  all_are_queued = true;
  EXPECT_RESULT(cuCtxSynchronize(), illegal_address);
  EXPECT_EQ(suspects_of(last_fault()), (Names{poke_demangled, "spin"}));
  EXPECT_EQ(last_fault().kernel, "");
}

TEST_F(Traced, AStreamThatStillWaitsForAnEventHasNoSuspect) {
  CUstream consumer = new_stream();
  CUevent produced = new_event();
  gpu.crash(stream);
  EXPECT_OK(cuEventRecord(produced, stream));
  EXPECT_OK(cuStreamWaitEvent(consumer, produced, 0));
  EXPECT_OK(gpu.run("add", consumer, word, 1U, 1U));
  EXPECT_RESULT(cuStreamSynchronize(consumer), illegal_address);
  EXPECT_EQ(suspects_of(last_fault()), Names{poke_demangled});
  EXPECT_EQ(last_fault().kernel, poke_demangled);
}

/// Returns the line of its launch.
int crash_from_here(CUfunction kernel) {
  CUdeviceptr address = nowhere;
  unsigned value = 0;
  std::array<void*, 2> arguments{&address, &value};
  EXPECT_OK(cuLaunchKernel(kernel, 3, 2, 1, 8, 4, 2, 0, nullptr, arguments.data(), nullptr));
  return __LINE__ - 1;
}

TEST_F(Traced, ASuspectComesWithItsShapeAndWhereItWasLaunched) {
  const int line = crash_from_here(gpu.kernel(poke));
  EXPECT_RESULT(cuCtxSynchronize(), illegal_address);
  const Reported fault = last_fault();
  EXPECT_EQ(fault["launches/0/grid/0"] + fault["launches/0/grid/1"] + fault["launches/0/block/2"], "322");
  EXPECT_PRED2(mentions, fault["launches/0/launched_from/function"], "crash_from_here");
  EXPECT_PRED2(mentions, fault["launches/0/launched_from/file"], "culprits_test.cpp");
  EXPECT_EQ(fault["launches/0/launched_from/line"], std::to_string(line));
}

Reported fault_behind_an_innocent_kernel(const Gpu& gpu) {
  EXPECT_OK(gpu.run("fill", nullptr, new_word(), 1U, 1U));
  gpu.fault();
  return last_fault();
}

TEST(Tracing, TurnsItselfOnAfterAFaultWithSeveralSuspects) {
  const Gpu gpu;
  gpu.fault();
  const Reported unclear = fault_behind_an_innocent_kernel(gpu);
  EXPECT_EQ(unclear["traced"], "false");
  EXPECT_EQ(unclear.kernel, "");
  const Reported repeat = fault_behind_an_innocent_kernel(gpu);
  EXPECT_EQ(repeat["traced"], "true");
  EXPECT_EQ(repeat.kernel, poke_demangled);
}

TEST(Tracing, StaysOffIfItWasTurnedOff) {
  const Gpu gpu = gpu_with("UNSTICK_TRACE", "0");
  fault_behind_an_innocent_kernel(gpu);
  const Reported repeat = fault_behind_an_innocent_kernel(gpu);
  EXPECT_EQ(repeat["traced"], "false");
  EXPECT_EQ(suspects_of(repeat), (Names{"fill", poke_demangled}));
}

struct Mode {
  const char* name;
  const char* trace;
};

struct Blame : testing::TestWithParam<Mode> {
  Gpu gpu = gpu_with("UNSTICK_TRACE", GetParam().trace);

  /// The kernel faults on its first argument, whatever a GPU would make of the second.
  void crash_with(CUdeviceptr second) const { EXPECT_OK(gpu.run("poke_both", nullptr, nowhere, second, 1U)); }

  /// `memory` is empty for no evidence.
  static void expect_evidence(const std::string& memory, CUdeviceptr address) {
    EXPECT_RESULT(cuCtxSynchronize(), illegal_address);
    const Reported fault = last_fault();
    EXPECT_EQ(fault.kernel, "poke_both");
    ASSERT_EQ(fault["launches/0/evidence/0/memory"], memory);
    if (memory.empty()) return;
    EXPECT_EQ(fault["launches/0/evidence/0/parameter"], "1");
    EXPECT_EQ(std::stoull(fault["launches/0/evidence/0/address"], nullptr, 16), address);
    EXPECT_EQ(fault["launches/0/evidence/1/memory"], "");
  }
};

INSTANTIATE_TEST_SUITE_P(, Blame, testing::Values(Mode{"traced", "1"}, Mode{"untraced", "0"}), ByName());

TEST_P(Blame, APointerIntoFreedOrPlainHostMemoryIsEvidence) {
  for (const size_t size : {size_t{1024}, 4 * page}) {
    CUdeviceptr freed = 0;
    EXPECT_OK(cuMemAlloc(&freed, size));
    EXPECT_OK(cuMemFree(freed));
    crash_with(freed + 16);
    expect_evidence("freed", freed + 16);
  }
  int can_reach_it = 0;
  EXPECT_OK(cuDeviceGetAttribute(&can_reach_it, CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS, 0));
  const std::vector<unsigned> on_host(16);
  crash_with(address_of(on_host.data()));
  expect_evidence(can_reach_it != 0 ? "" : "host", address_of(on_host.data()));
}

TEST_P(Blame, APointerThatWasGoodWhenItWasUsedIsNoEvidence) {
  CUdeviceptr freed_later = 0;
  EXPECT_OK(cuMemAllocAsync(&freed_later, 1024, nullptr));
  crash_with(freed_later);
  EXPECT_OK(cuMemFreeAsync(freed_later, nullptr));
  expect_evidence("", freed_later);

  // The end of one buffer is likely to be the start of the next.
  std::array<CUdeviceptr, 2> neighbours{};
  for (CUdeviceptr& each : neighbours) EXPECT_OK(cuMemAlloc(&each, 1024));
  EXPECT_OK(cuMemFree(neighbours[1]));
  crash_with(neighbours[0] + 1024);
  expect_evidence("", neighbours[0] + 1024);

  void* pinned = nullptr;
  EXPECT_OK(cuMemAllocHost(&pinned, 1024));
  crash_with(address_of(pinned));
  expect_evidence("", address_of(pinned));
}

TEST_P(Blame, AGraphsKernelsAreSuspects) {
  CUstream stream = new_stream();
  const CUdeviceptr word = new_word();
  CUgraphExec graph = instantiate(capture(stream, [&] {
    EXPECT_OK(gpu.run("fill", stream, word, 1U, 1U));
    gpu.crash(stream);
  }));
  EXPECT_OK(cuGraphLaunch(graph, stream));
  EXPECT_RESULT(cuStreamSynchronize(stream), illegal_address);
  const Reported fault = last_fault();
  EXPECT_EQ(suspects_of(fault), (Names{"fill", poke_demangled}));
  EXPECT_EQ(fault.kernel, "");
  for (const std::string each : {"0", "1"}) EXPECT_EQ(fault["launches/" + each + "/in_graph"], "true");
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
