// Finding the kernel that faulted: it is named, with the evidence against it, and the innocent are not.

#include <atomic>
#include <set>

#include "harness.hpp"

namespace scenario {
namespace {

using Names = std::multiset<std::string>;

Names suspects_of(const Reported& event) { return {event.suspects.begin(), event.suspects.end()}; }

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
  EXPECT_PRED2(mentions, fault["launches/0/launched_from/file"], "blame_test.cpp");
  EXPECT_EQ(fault["launches/0/launched_from/line"], std::to_string(line));
}

/// A kernel's first launch has markers of its own, so both kernels run once before.
Reported fault_behind_an_innocent_kernel(const Gpu& gpu) {
  EXPECT_OK(gpu.run("fill", nullptr, new_word(), 1U, 1U));
  EXPECT_OK(gpu.run(poke, nullptr, new_word(), 1U));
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

/// Each kernel has run once, since a first launch has markers of its own.
struct Warm : testing::Test {
  Gpu gpu;
  CUstream stream = new_stream();
  CUdeviceptr word = new_word();

  explicit Warm(const char* trace) : gpu(gpu_with("UNSTICK_TRACE", trace)) {
    board::set_lag(10'000);
    queue_innocent(2);
    EXPECT_OK(gpu.run(poke, stream, word, 0U));
    for (const char* each : {"insist", "insist_in_helper"}) EXPECT_OK(gpu.run(each, stream, 1U));
    EXPECT_OK(cuStreamSynchronize(stream));
  }

  void queue_innocent(unsigned count) const {
    for (unsigned i = 0; i < count; ++i)
      EXPECT_OK(gpu.run(i % 2 == 0 ? "add" : "fill", stream, word, 1U, 1U));
  }

  Reported fault_with(CUresult error) const {
    EXPECT_RESULT(cuStreamSynchronize(stream), error);
    return last_fault();
  }
};

struct Untraced : Warm {
  Untraced() : Warm("0") {}
};

struct TracedGraph : Warm {
  TracedGraph() : Warm("1") {}
};

TEST_F(Untraced, TheGuiltyLaunchIsAmongEightSuspectsHoweverManyAreQueued) {
  for (const unsigned before : {0, 5, 7, 8, 22, 700}) {
    queue_innocent(before);
    gpu.crash(stream);
    queue_innocent(300);
    const Reported fault = fault_with(illegal_address);
    EXPECT_EQ(suspects_of(fault).count(poke_demangled), 1U) << before;
    EXPECT_EQ(fault["launches/8/kernel"], "") << before;
    EXPECT_EQ(fault["suspects_complete"], "true");
  }
}

TEST_F(Untraced, AKernelsFirstLaunchIsNamed) {
  queue_innocent(3);
  EXPECT_OK(gpu.run("poke_both", stream, word, nowhere, 1U));
  queue_innocent(3);
  EXPECT_EQ(fault_with(illegal_address).kernel, "poke_both");
}

TEST_F(Untraced, SoIsOneWhoseGridHasGrown) {
  CUdeviceptr address = nowhere;
  unsigned value = 1;
  std::array<void*, 2> arguments{&address, &value};
  queue_innocent(3);
  EXPECT_OK(cuLaunchKernel(gpu.kernel(poke), 64, 1, 1, 1, 1, 1, 0, stream, arguments.data(), nullptr));
  queue_innocent(3);
  EXPECT_EQ(fault_with(illegal_address).kernel, poke_demangled);
}

TEST_F(Untraced, AnAssertNamesItsKernelAndItsPlace) {
  EXPECT_OK(gpu.run("insist_in_helper", stream, 1U));
  EXPECT_OK(gpu.run("insist", stream, 0U));
  queue_innocent(3);
  const Reported fault = fault_with(CUDA_ERROR_ASSERT);
  EXPECT_EQ(fault.kernel, "insist");
  EXPECT_PRED2(mentions, fault["assert/file"], "kernels.cu");
  EXPECT_NE(fault["assert/line"], "");
  EXPECT_EQ(fault["assert/condition"], "condition");
  EXPECT_EQ(fault["assert/block/0"] + fault["assert/thread/2"], "00");

  queue_innocent(3);
  EXPECT_OK(gpu.run("insist_in_helper", stream, 0U));
  queue_innocent(3);
  EXPECT_EQ(fault_with(CUDA_ERROR_ASSERT).kernel, "insist_in_helper");
}

TEST_F(Untraced, ANullArgumentMakesAKernelOnlyLikely) {
  queue_innocent(2);
  EXPECT_OK(gpu.run(poke, stream, CUdeviceptr{0}, 1U));
  const Reported fault = fault_with(illegal_address);
  EXPECT_EQ(fault.kernel, "");
  if (!is_simulated() && fault["access/address"].empty())
    GTEST_SKIP() << "the kernel driver gives no address";
  EXPECT_EQ(fault["likely"], poke_demangled);
  EXPECT_EQ(fault["launches/2/hints/0/memory"], "null");
}

TEST_F(TracedGraph, NamesItsNodeWhenItIsLaunchedAgainUpdatedOrRebuilt) {
  const auto with_target = [&](CUdeviceptr target) {
    return capture(stream, [&] {
      queue_innocent(9);
      EXPECT_OK(gpu.run(poke, stream, target, 1U));
      queue_innocent(9);
    });
  };
  CUgraphExec graph = instantiate(with_target(word));
  for (int round = 0; round < 2; ++round) {
    for (const CUdeviceptr target : {word, nowhere}) {
      CUgraphExecUpdateResultInfo outcome{};
      EXPECT_OK(cuGraphExecUpdate(graph, with_target(target), &outcome));
      EXPECT_OK(cuGraphLaunch(graph, stream));
    }
    EXPECT_EQ(fault_with(illegal_address).kernel, poke_demangled) << round;
  }
}

TEST_F(TracedGraph, TakesChangesToItsNodesAndRefusesAnotherShape) {
  const auto adding = [&](unsigned count) {
    return capture(stream, [&] {
      for (unsigned i = 0; i < count; ++i) EXPECT_OK(gpu.run("add", stream, word, 1U, 1U));
    });
  };
  CUgraph source = adding(3);
  CUgraphExec graph = instantiate(source);
  std::array<CUgraphNode, 4> nodes{};
  size_t count = nodes.size();
  EXPECT_OK(cuGraphGetNodes(source, nodes.data(), &count));
  EXPECT_EQ(count, 3U);
  CUgraphExecUpdateResultInfo outcome{};
  EXPECT_RESULT(cuGraphExecUpdate(graph, adding(4), &outcome), CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE);
  EXPECT_EQ(outcome.result, CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED);
  for (const unsigned disabled : {1, 2}) {
    const unsigned before = read_word(word);
    EXPECT_OK(cuGraphNodeSetEnabled(graph, nodes.at(disabled), 0));
    EXPECT_OK(cuGraphLaunch(graph, stream));
    EXPECT_OK(cuStreamSynchronize(stream));
    EXPECT_EQ(read_word(word), before + 3 - disabled);
    gpu.fault();
  }
}

TEST_F(TracedGraph, HasEveryBranchAsASuspect) {
  CUstream side = new_stream();
  CUevent event = new_event();
  const auto follow = [&](CUstream waiter, CUstream source) {
    EXPECT_OK(cuEventRecord(event, source));
    EXPECT_OK(cuStreamWaitEvent(waiter, event, 0));
  };
  CUgraphExec graph = instantiate(capture(stream, [&] {
    EXPECT_OK(gpu.run("insist_in_helper", stream, 1U));
    EXPECT_OK(gpu.run("add", stream, word, 1U, 1U));
    follow(side, stream);
    gpu.crash(side);
    EXPECT_OK(gpu.run("fill", stream, word, 1U, 1U));
    follow(stream, side);
    EXPECT_OK(gpu.run("add", stream, word, 1U, 1U));
    EXPECT_OK(gpu.run("insist", stream, 1U));
  }));
  EXPECT_OK(cuGraphLaunch(graph, stream));
  EXPECT_EQ(suspects_of(fault_with(illegal_address)), (Names{"add", "fill", poke_demangled}));
}

TEST(BlameOnSim, ACopyThatMayHaveFaultedLeavesNoKernelCertain) {
  const Gpu gpu;
  CUstream stream = new_stream();
  const CUdeviceptr word = new_word();
  CUdeviceptr source = 0;
  EXPECT_OK(cuMemAddressReserve(&source, page, 0, 0, 0));
  map_page(source, new_physical());
  EXPECT_OK(cuMemcpyDtoDAsync(word, source, sizeof(unsigned), stream));
  EXPECT_OK(gpu.run("add", new_stream(), word, 0U, 0U));
  EXPECT_OK(cuMemUnmap(source, page));
  EXPECT_RESULT(cuCtxSynchronize(), illegal_address);
  EXPECT_EQ(suspects_of(last_fault()), Names{"add"});
  EXPECT_EQ(last_fault().kernel, "");
}

TEST(BlockingOnSim, SetTooLateForTheDriverBlamesNoInnocentKernel) {
  const Gpu gpu;
  const CUdeviceptr word = new_word();
  setenv("CUDA_LAUNCH_BLOCKING", "1", 1);
  gpu.crash();
  board::raise(illegal_address);
  expect_ok_or_lost(gpu.run("add", nullptr, word, 1U, 1U));
  take_any_error();
  EXPECT_EQ(suspects_of(last_fault()).count(poke_demangled), 1U);
}

TEST(AssertOnSim, ThatTheDriverPrintsAndNeverReportsEndsTheWait) {
  const Gpu gpu;
  const CUdeviceptr word = new_word(5);
  gpu.fault();
  EXPECT_OK(gpu.run("spin", nullptr, int64_t{0}));
  EXPECT_OK(gpu.run("insist_unheard", nullptr, 0U));
  EXPECT_OK(gpu.run("spin", nullptr, for_ever));
  EXPECT_RESULT(cuCtxSynchronize(), CUDA_ERROR_ASSERT);
  EXPECT_EQ(last_fault().error, "CUDA_ERROR_ASSERT");
  EXPECT_EQ(read_word(word), 5U);
  gpu.expect_working();
}

struct Mode {
  const char* name;
  const char* trace;
};

struct Blame : testing::TestWithParam<Mode> {
  Gpu gpu = gpu_with("UNSTICK_TRACE", GetParam().trace);

  const CUdeviceptr word = new_word();

  void store_at(CUdeviceptr first, CUdeviceptr second) const {
    EXPECT_OK(gpu.run("poke_both", nullptr, first, second, 1U));
  }

  /// `memory` is empty for no evidence.
  static void expect_evidence(const std::string& memory, CUdeviceptr address) {
    EXPECT_RESULT(cuCtxSynchronize(), illegal_address);
    const Reported fault = last_fault();
    EXPECT_EQ(fault.kernel, "poke_both");
    if (!is_simulated() && fault["access/address"].empty())
      GTEST_SKIP() << "the kernel driver gives no address";
    ASSERT_EQ(fault["launches/0/evidence/0/memory"], memory);
    if (memory.empty()) return;
    EXPECT_EQ(fault["launches/0/evidence/0/parameter"], "1");
    EXPECT_EQ(std::stoull(fault["launches/0/evidence/0/address"], nullptr, 16), address);
    EXPECT_EQ(fault["launches/0/evidence/1/memory"], "");
  }
};

INSTANTIATE_TEST_SUITE_P(, Blame, testing::Values(Mode{"traced", "1"}, Mode{"untraced", "0"}), ByName());

TEST_P(Blame, APointerIntoFreedOrPlainHostMemoryIsEvidence) {
  CUdeviceptr freed = 0;
  EXPECT_OK(cuMemAlloc(&freed, 4 * page));
  EXPECT_OK(cuMemFree(freed));
  store_at(word, freed + 16);
  expect_evidence("freed", freed + 16);

  int can_reach_it = 0;
  EXPECT_OK(cuDeviceGetAttribute(&can_reach_it, CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS, 0));
  if (can_reach_it != 0) return;
  const std::vector<unsigned> on_host(16);
  store_at(word, address_of(on_host.data()));
  expect_evidence("host", address_of(on_host.data()));
}

TEST_P(Blame, APointerThatWasGoodWhenItWasUsedIsNoEvidence) {
  CUdeviceptr freed_later = 0;
  EXPECT_OK(cuMemAllocAsync(&freed_later, 1024, nullptr));
  store_at(nowhere, freed_later);
  EXPECT_OK(cuMemFreeAsync(freed_later, nullptr));
  expect_evidence("", freed_later);

  // The end of one buffer is likely to be the start of the next.
  std::array<CUdeviceptr, 2> neighbours{};
  for (CUdeviceptr& each : neighbours) EXPECT_OK(cuMemAlloc(&each, 1024));
  EXPECT_OK(cuMemFree(neighbours[1]));
  store_at(nowhere, neighbours[0] + 1024);
  expect_evidence("", neighbours[0] + 1024);

  void* pinned = nullptr;
  EXPECT_OK(cuMemAllocHost(&pinned, 1024));
  store_at(nowhere, address_of(pinned));
  expect_evidence("", address_of(pinned));
}

TEST_P(Blame, APointerThatDidNotFaultIsNoEvidence) {
  CUdeviceptr freed = 0;
  EXPECT_OK(cuMemAlloc(&freed, 1024));
  EXPECT_OK(cuMemFree(freed));
  store_at(nowhere, freed);
  expect_evidence("", freed);

  const std::vector<unsigned> on_host(16);
  store_at(nowhere, address_of(on_host.data()));
  expect_evidence("", address_of(on_host.data()));
}

TEST_P(Blame, AGraphsKernelsAreSuspectsUnlessItIsTraced) {
  CUstream stream = new_stream();
  const CUdeviceptr word = new_word();
  CUgraphExec graph = instantiate(capture(stream, [&] {
    EXPECT_OK(gpu.run("fill", stream, word, 1U, 1U));
    gpu.crash(stream);
  }));
  EXPECT_OK(cuGraphLaunch(graph, stream));
  EXPECT_RESULT(cuStreamSynchronize(stream), illegal_address);
  const Reported fault = last_fault();
  const bool is_traced = fault["traced"] == "true";
  EXPECT_EQ(suspects_of(fault), is_traced ? Names{poke_demangled} : (Names{"fill", poke_demangled}));
  EXPECT_EQ(fault.kernel, is_traced ? poke_demangled : "");
  for (size_t i = 0; i < fault.suspects.size(); ++i)
    EXPECT_EQ(fault["launches/" + std::to_string(i) + "/in_graph"], "true");
}

}  // namespace
}  // namespace scenario
