// Data that an overrun may have reached is never served. Each test judges by what the buffers hold.

#include <unistd.h>

#include <atomic>
#include <optional>
#include <sstream>

#include "harness.hpp"
#include "stand_ins.hpp"

namespace scenario {
namespace {

constexpr size_t small = 4 << 10;
constexpr size_t large = 4 << 20;
constexpr unsigned good = 0x600d;

struct Damage : testing::Test {
  enum class From { driver, pool, framework };

  struct Buffer {
    CUdeviceptr start;
    size_t size;
  };

  Buffer make(size_t size, From from = From::driver) {
    if (!gpu) gpu.emplace();
    Buffer made{0, size};
    EXPECT_OK(from == From::pool        ? cuMemAllocAsync(&made.start, size, nullptr)
              : from == From::framework ? allocate_in_allocator(&made.start, size)
                                        : cuMemAlloc(&made.start, size));
    EXPECT_OK(cuMemsetD32(made.start, good, size / sizeof good));
    EXPECT_OK(cuCtxSynchronize());
    return made;
  }

  /// Takes `count` steps, and writes what it has read plus one. Either side may be 0. Strides are in bytes.
  CUresult queue_sweep(CUstream stream, CUdeviceptr out, int64_t stride, CUdeviceptr in, int64_t in_stride,
                       int64_t count = 1 << 20) const {
    constexpr int64_t word = sizeof good;
    return gpu->run("_ZN8scenario5sweepEPVjPVKjxxx", stream, out, in, count, stride / word, in_stride / word);
  }

  static CUresult finish(CUresult launched) {
    return launched != CUDA_SUCCESS ? launched : cuCtxSynchronize();
  }

  CUresult sweep(CUdeviceptr out, CUdeviceptr in, int64_t stride, int64_t count = 1 << 20) const {
    return finish(queue_sweep(nullptr, out, stride, in, stride, count));
  }

  static bool is_intact(Buffer buffer) {
    std::vector<unsigned> words(buffer.size / sizeof good);
    EXPECT_OK(cuMemcpyDtoH(words.data(), buffer.start, buffer.size));
    return words == std::vector(words.size(), good);
  }

  static std::string in_hex(CUdeviceptr address) {
    return (std::ostringstream() << "0x" << std::hex << address).str();
  }

  static void expect_named(Buffer buffer) {
    const Reported fault = last_fault();
    bool is_named = false;
    for (int i = 0; !fault["damaged/" + std::to_string(i) + "/address"].empty(); ++i)
      is_named |= fault["damaged/" + std::to_string(i) + "/address"] == in_hex(buffer.start);
    EXPECT_TRUE(is_named) << in_hex(buffer.start);
  }

  static void expect_declined_for(Buffer victim) {
    unsigned word = 0;
    EXPECT_RESULT(cuMemcpyDtoH(&word, victim.start, sizeof word), illegal_address);
    expect_declined("may have overwritten");
    expect_named(victim);
  }

  void overrun_large_buffers_both_ways() {
    const std::array others{make(small), make(small), make(large)};
    const Buffer out = make(large);
    const Buffer after = make(large);
    EXPECT_RESULT(sweep(out.start, 0, 512), illegal_address);
    EXPECT_RESULT(sweep(out.start, 0, -512), illegal_address);
    EXPECT_RESULT(sweep(out.start, out.start, 512), illegal_address);
    EXPECT_RESULT(sweep(out.start, 0, 3 * large), illegal_address);
    expect_recoveries(4);
    for (const Buffer each : others) EXPECT_TRUE(is_intact(each));
    EXPECT_TRUE(is_intact(after));
    // The guard has been mended, so this is not taken for another overrun.
    make(large, From::framework);
    gpu->fault();
    gpu->expect_working();
  }

  std::optional<Gpu> gpu;
};
using DamageOnSim = Damage;

/// For overruns that leave no sign but the fault's address.
struct DamageByAddress : Damage {
  void SetUp() override {
    gpu.emplace().fault();
    if (!is_simulated() && last_fault()["access/address"].empty())
      GTEST_SKIP() << "the kernel driver gives no address";
  }
};

TEST_F(Damage, AnOverrunOfALargeBufferReachesNoOther) { overrun_large_buffers_both_ways(); }

TEST_F(DamageOnSim, NorDoesItIfTheKernelDriverWontAnswer) {
  board::refuse_questions();
  overrun_large_buffers_both_ways();
  EXPECT_EQ(last_fault()["access/address"], "");
}

TEST_F(Damage, AShortOverrunIsHarmlessAndReadsAndNullPointersRecover) {
  const Buffer first = make(small);
  const Buffer second = make(small);
  const Buffer segment = make(large, From::framework);
  EXPECT_OK(sweep(segment.start + large, 0, 4, 256));
  EXPECT_OK(sweep(segment.start - 4, 0, -4, 256));
  EXPECT_RESULT(sweep(0, first.start, 512), illegal_address);
  EXPECT_RESULT(sweep(0, segment.start, 512), illegal_address);
  gpu->fault();
  expect_recoveries(3);
  for (const Buffer each : {first, second, segment}) EXPECT_TRUE(is_intact(each));
}

TEST_F(Damage, AmongSmallBuffersDeclinesUntilAReset) {
  const Buffer out = make(small);
  const Buffer weights = make(small);
  EXPECT_RESULT(sweep(out.start, 0, 512), illegal_address);
  expect_declined_for(weights);
  EXPECT_OK(cuDevicePrimaryCtxReset(0));
  Gpu().expect_working();
}

TEST_F(Damage, IsSeenThoughAReadFaultsFirst) {
  const Buffer data = make(small);
  const Buffer weights = make(small);
  EXPECT_RESULT(sweep(data.start, data.start, 512), illegal_address);
  expect_declined_for(weights);
}

TEST_F(DamageByAddress, IsSeenInAnOutputWhoseInputFaultsFirst) {
  const Buffer in = make(large);
  const Buffer segment = make(5 * large, From::framework);
  EXPECT_RESULT(sweep(segment.start, in.start, 512), illegal_address);
  expect_declined_for(segment);
}

TEST_F(DamageByAddress, IsSeenInASmallOutputThatHasNotComeToItsGuard) {
  const Buffer in = make(large);
  const Buffer out = make(small);
  const Buffer weights = make(small);
  EXPECT_RESULT(finish(queue_sweep(nullptr, out.start, 4, in.start, 512)), illegal_address);
  expect_declined_for(weights);
}

TEST_F(DamageOnSim, IsSeenThoughTheInputWasNotAnArgument) {
  const Buffer in = make(large);
  const Buffer out = make(small);
  const Buffer weights = make(small);
  EXPECT_RESULT(finish(queue_sweep(nullptr, out.start, 512, in.start - 4, 256 << 10)), illegal_address);
  expect_declined_for(weights);
}

TEST_F(DamageOnSim, IsSeenAtAFaultOfAnotherKind) {
  const Buffer out = make(small);
  const Buffer weights = make(small);
  EXPECT_OK(sweep(out.start, 0, 512, (3 << 20) / 512 + 8));
  EXPECT_RESULT(finish(gpu->run(poke, nullptr, out.start + 1, 1U)), CUDA_ERROR_MISALIGNED_ADDRESS);
  expect_declined("may have overwritten");
  expect_named(weights);
}

TEST_F(DamageOnSim, IsNotExcusedByAStrayReadOfAnotherBuffer) {
  const Buffer out = make(small);
  const Buffer weights = make(small);
  const Buffer in = make(page);
  EXPECT_OK(sweep(out.start, 0, 512, (3 << 20) / 512 + 8));
  EXPECT_RESULT(sweep(0, in.start, 512), illegal_address);
  expect_declined_for(weights);
}

TEST_F(DamageByAddress, IsSeenInAGraph) {
  const Buffer in = make(large);
  const Buffer out = make(small);
  const Buffer weights = make(small);
  CUstream stream = new_stream();
  CUgraphExec graph =
      instantiate(capture(stream, [&] { EXPECT_OK(queue_sweep(stream, out.start, 4, in.start, 512)); }));
  EXPECT_RESULT(finish(cuGraphLaunch(graph, stream)), illegal_address);
  expect_declined_for(weights);
}

TEST_F(Damage, ALargeBuffersOverrunInAGraphRecoversThoughItsInputIsSmall) {
  const std::array inputs{make(small), make(small)};
  const Buffer out = make(large);
  CUstream stream = new_stream();
  CUgraphExec graph = instantiate(
      capture(stream, [&] { EXPECT_OK(queue_sweep(stream, out.start, 512, inputs[0].start, 0)); }));
  EXPECT_RESULT(finish(cuGraphLaunch(graph, stream)), illegal_address);
  expect_recoveries(1);
  for (const Buffer each : inputs) EXPECT_TRUE(is_intact(each));
}

TEST_F(DamageOnSim, IsSeenThoughManyLaunchesFollow) {
  const Buffer in = make(large);
  const Buffer out = make(small);
  const Buffer weights = make(small);
  const Buffer other = make(large);
  board::set_lag(1000);
  EXPECT_OK(queue_sweep(nullptr, out.start, 4, in.start, 512));
  for (int i = 0; i < 200; ++i) EXPECT_OK(gpu->run(poke, nullptr, other.start, good));
  EXPECT_RESULT(cuCtxSynchronize(), illegal_address);
  expect_declined_for(weights);
}

TEST_F(DamageOnSim, IsSeenInTheLastPoolBlockThatIsLeft) {
  const Buffer temporary = make(small, From::pool);
  const Buffer weights = make(small, From::pool);
  board::set_lag(1000);
  EXPECT_OK(queue_sweep(nullptr, temporary.start, 4096, 0, 0));
  EXPECT_OK(cuMemFreeAsync(temporary.start, nullptr));
  EXPECT_RESULT(cuCtxSynchronize(), illegal_address);
  expect_declined_for(weights);
}

TEST_F(DamageByAddress, IsSeenInAnUpdateWhoseStrideSkipsTheGuard) {
  const Buffer segment = make(5 * large, From::framework);
  EXPECT_RESULT(sweep(segment.start, segment.start, 2 * large), illegal_address);
  expect_declined_for(segment);
}

TEST_F(Damage, BuffersThatOutgrowTheFirstReservationSurvive) {
  gpu.emplace();
  std::vector<CUdeviceptr> buffers;
  for (int round = 0; round < 2; ++round) {
    for (int i = 0; i < 120; ++i) {
      EXPECT_OK(cuMemAlloc(&buffers.emplace_back(), page));
      EXPECT_OK(cuMemsetD32(buffers.back(), buffers.size(), 1));
    }
    EXPECT_OK(cuCtxSynchronize());
    gpu->fault();
  }
  for (size_t i = 0; i < buffers.size(); ++i) EXPECT_EQ(read_word(buffers[i]), i + 1);
}

TEST_F(DamageByAddress, InsideAFrameworksBufferDeclinesThoughItsStrideSkipsTheGuard) {
  const Buffer segment = make(5 * large, From::framework);
  EXPECT_RESULT(sweep(segment.start, 0, 2 * large), illegal_address);
  expect_declined_for(segment);
}

TEST_F(Damage, AmongPoolBlocksDeclinesEvenAfterAReset) {
  const Buffer out = make(large, From::pool);
  const Buffer weights = make(large, From::pool);
  EXPECT_RESULT(sweep(out.start, out.start, 4096), illegal_address);
  expect_declined_for(weights);
  EXPECT_OK(cuDevicePrimaryCtxReset(0));
  CUcontext context = nullptr;
  if (cuDevicePrimaryCtxRetain(&context, 0) == CUDA_SUCCESS) cuCtxSetCurrent(context);
  unsigned word = 0;
  // On a GPU the error is that the context has been destroyed.
  const CUresult result = cuMemcpyDtoH(&word, weights.start, sizeof word);
  EXPECT_TRUE(result == illegal_address || result == CUDA_ERROR_CONTEXT_IS_DESTROYED) << name_of(result);
}

TEST_F(Damage, IsAllowedByItsOptionAndListed) {
  set_option("UNSTICK_ALLOW_DAMAGE", "1");
  const Buffer out = make(small);
  const Buffer weights = make(small);
  EXPECT_RESULT(sweep(out.start, 0, 512), illegal_address);
  expect_recoveries(1);
  expect_named(weights);
  EXPECT_FALSE(is_intact(weights));
}

TEST_F(DamageOnSim, TheReportGivesTheAccessAndTheNearestBuffer) {
  const Buffer out = make(large);
  EXPECT_RESULT(sweep(out.start, 0, 512), illegal_address);
  EXPECT_EQ(last_fault()["access/kind"], "write");
  EXPECT_EQ(last_fault()["access/address"], in_hex(out.start + large + page));
  EXPECT_EQ(last_fault()["access/beside/address"], in_hex(out.start));
  EXPECT_RESULT(sweep(0, nowhere, 4), illegal_address);
  EXPECT_EQ(last_fault()["access/kind"], "read");
  EXPECT_EQ(last_fault()["access/beside/address"], "");
}

TEST_F(DamageOnSim, SmallBuffersDeclineIfTheKernelDriverWontAnswer) {
  board::refuse_questions();
  const Buffer out = make(small);
  const Buffer weights = make(small);
  EXPECT_RESULT(sweep(out.start, 0, 512), illegal_address);
  expect_declined_for(weights);
}

TEST_F(DamageOnSim, SoDoesAnOverrunOfThemThatBreaksNoGuard) {
  board::refuse_questions();
  const Buffer out = make(small);
  const Buffer weights = make(small);
  const Buffer in = make(large);
  EXPECT_RESULT(finish(queue_sweep(nullptr, out.start, 512, in.start, 64 << 10)), illegal_address);
  expect_declined_for(weights);
}

TEST_F(DamageOnSim, TheProgramMayExitWhileTheInstanceThatSearchedIsBeingRetired) {
  until_exit([&] {
    static std::atomic<bool> is_retiring = false;
    const Buffer out = make(small);
    const Buffer weights = make(small);
    EXPECT_RESULT(sweep(out.start, 0, 512), illegal_address);
    board::spare_threads_named("no thread");
    board::hold_next("cuMemAddressFree", [] { is_retiring = true, usleep(300'000); });
    expect_declined_for(weights);
    EXPECT_TRUE(eventually([] { return is_retiring.load(); }));
  });
}

TEST_F(DamageOnSim, SoDoPoolBlocks) {
  board::refuse_questions();
  const Buffer out = make(small, From::pool);
  const Buffer weights = make(small, From::pool);
  EXPECT_RESULT(sweep(out.start, 0, 4096), illegal_address);
  expect_declined_for(weights);
}

TEST_F(DamageOnSim, AnOverrunThatJumpsTheMarginDeclines) {
  const Buffer out = make(large);
  const Buffer weights = make(large);
  EXPECT_OK(sweep(out.start + large, 0, 4096, 256));
  EXPECT_RESULT(sweep(out.start, 0, static_cast<int64_t>(weights.start - out.start)), illegal_address);
  expect_declined_for(weights);
}

}  // namespace
}  // namespace scenario
