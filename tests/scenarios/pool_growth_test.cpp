// How much memory a pool holds. The driver's pools grow in steps of 32 MiB, and remap what they have.

#include <cstdio>
#include <random>

#include "carried.hpp"

namespace scenario {
namespace {

constexpr size_t mebibyte = 1 << 20;
constexpr size_t pool_step = 32 * mebibyte;

/// Memory from a pool, with a number in its first and last words.
struct Tagged {
  CUdeviceptr start;
  size_t size;
  unsigned tag;

  CUdeviceptr last() const { return start + size - sizeof tag; }
};

/// As PyTorch has it: nothing is released at a wait.
class HoardingPool {
 public:
  explicit HoardingPool(const Gpu& gpu) : gpu_(gpu) {
    cuuint64_t all = ~cuuint64_t{0};
    EXPECT_OK(cuMemPoolSetAttribute(handle, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &all));
  }

  HoardingPool(const HoardingPool&) = delete;
  HoardingPool& operator=(const HoardingPool&) = delete;

  /// Not even a reset would free what it holds, and other cases may follow in this process.
  ~HoardingPool() { EXPECT_OK(cuMemPoolDestroy(handle)); }

  Tagged allocate(size_t size, CUstream stream) {
    Tagged made{0, size, ++tags_};
    EXPECT_OK(cuMemAllocFromPoolAsync(&made.start, size, handle, stream));
    EXPECT_OK(gpu_.run("poke_both", stream, made.start, made.last(), made.tag));
    return made;
  }

  /// The tags are read in the order of the stream, so this doesn't wait.
  void free(const Tagged& memory, CUstream stream) {
    for (const CUdeviceptr word : {memory.start, memory.last()}) {
      EXPECT_OK(
          cuMemcpyDtoDAsync(seen_ + expected_.size() * sizeof(unsigned), word, sizeof(unsigned), stream));
      expected_.push_back(memory.tag);
    }
    EXPECT_OK(cuMemFreeAsync(memory.start, stream));
  }

  void expect_tags_intact() const {
    std::vector<unsigned> seen(expected_.size());
    EXPECT_OK(cuCtxSynchronize());
    EXPECT_OK(cuMemcpyDtoH(seen.data(), seen_, seen.size() * sizeof(unsigned)));
    EXPECT_EQ(seen, expected_);
  }

  size_t figure(CUmemPool_attribute attribute) const {
    cuuint64_t value = 0;
    EXPECT_OK(cuMemPoolGetAttribute(handle, attribute, &value));
    return value;
  }

  /// No pool could hold less than the most that was in use, rounded up to a step.
  void expect_near_the_least(double factor = 1.25) const {
    const size_t least = (figure(CU_MEMPOOL_ATTR_USED_MEM_HIGH) + pool_step - 1) / pool_step * pool_step;
    const size_t held = figure(CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH);
    std::printf("held %zu MiB, where %zu is the least\n", held / mebibyte, least / mebibyte);
    EXPECT_LE(held, factor * least);
  }

  CUmemoryPool handle = new_pool();

 private:
  static CUdeviceptr room_for_tags() {
    CUdeviceptr room = 0;
    EXPECT_OK(cuMemAlloc(&room, mebibyte));
    return room;
  }

  const Gpu& gpu_;
  const CUdeviceptr seen_ = room_for_tags();
  std::vector<unsigned> expected_;
  unsigned tags_ = 0;
};

struct PoolGrowth : testing::Test {
  /// The stream's frees stay pending for a while.
  void hold_up_stream() const {
    board::set_lag(100'000);
    if (!is_simulated()) EXPECT_OK(gpu.run("spin", stream, int64_t{100'000'000}));
  }

  Gpu gpu;
  HoardingPool pool{gpu};
  CUstream stream = new_stream();
};

using PlainPoolGrowth = PoolGrowth;
using PlainPoolGrowthOnSim = PoolGrowth;

TEST_F(PlainPoolGrowth, EachNewSizeReusesTheLast) {
  for (size_t size = 64; size < 144; size += 2) {
    pool.free(pool.allocate(size * mebibyte, stream), stream);
    EXPECT_OK(cuStreamSynchronize(stream));
  }
  pool.expect_tags_intact();
  pool.expect_near_the_least();
}

TEST_F(PoolGrowth, EachNewSizeReusesTheLastWithNoWaitBetween) {
  hold_up_stream();
  for (size_t size = 64; size < 144; size += 2) pool.free(pool.allocate(size * mebibyte, stream), stream);
  pool.expect_tags_intact();
  pool.expect_near_the_least();
}

TEST_F(PoolGrowth, SmallSurvivorsDoNotStrandWhatLiesBetweenThem) {
  hold_up_stream();
  std::vector<Tagged> survivors;
  for (size_t size = 200; size < 400; size += 10) {
    const Tagged large = pool.allocate(size * mebibyte, stream);
    survivors.push_back(pool.allocate(4096, stream));
    pool.free(large, stream);
  }
  for (const Tagged& each : survivors) pool.free(each, stream);
  pool.expect_tags_intact();
  pool.expect_near_the_least();
}

void churn(HoardingPool& pool, const std::vector<CUstream>& streams, unsigned seed, size_t largest) {
  std::mt19937 random(seed);
  std::vector<std::pair<Tagged, CUstream>> live;
  for (int step = 0; step < 600; ++step) {
    CUstream stream = streams[random() % streams.size()];
    const size_t most = largest >> (random() % 3 * 6);
    live.emplace_back(pool.allocate(8 + random() % most / 4 * 4, stream), stream);
    if (live.size() < 24) continue;
    std::swap(live[random() % live.size()], live.back());
    pool.free(live.back().first, live.back().second);
    live.pop_back();
  }
  for (const auto& [memory, stream] : live) pool.free(memory, stream);
}

TEST_F(PoolGrowth, MixedSizesLeaveLittleUnused) {
  for (unsigned seed = 1; seed <= 30 / thinning; ++seed) {
    HoardingPool fresh(gpu);
    hold_up_stream();
    churn(fresh, {stream}, seed, 64 * mebibyte);
    fresh.expect_tags_intact();
    fresh.expect_near_the_least(1.4);  // Allocations can't be moved, so any pool has holes between them.
    EXPECT_OK(cuMemPoolTrimTo(fresh.handle, 0));
  }
}

TEST_F(PlainPoolGrowth, StreamsThatShareAPoolKeepTheirData) {
  churn(pool, {stream, new_stream(), new_stream()}, 2, 48 * mebibyte);
  pool.expect_tags_intact();
}

TEST_F(PlainPoolGrowth, ATrimKeepsOneStepForASmallSurvivor) {
  pool.free(pool.allocate(600 * mebibyte, stream), stream);
  const Tagged survivor = pool.allocate(4096, stream);
  EXPECT_OK(cuStreamSynchronize(stream));
  EXPECT_OK(cuMemPoolTrimTo(pool.handle, 0));
  EXPECT_LE(pool.figure(CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT), pool_step);
  pool.free(survivor, stream);
  pool.expect_tags_intact();
}

TEST_F(PlainPoolGrowthOnSim, ARequestThatFailsLeavesNothingBehind) {
  CUdeviceptr most = 0;
  CUdeviceptr refused = 0;
  EXPECT_OK(cuMemAlloc(&most, 596 * mebibyte));
  EXPECT_RESULT(cuMemAllocFromPoolAsync(&refused, 600 * mebibyte, pool.handle, stream),
                CUDA_ERROR_OUT_OF_MEMORY);
  EXPECT_EQ(pool.figure(CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT), 0U);
  pool.free(pool.allocate(400 * mebibyte, stream), stream);
  pool.expect_tags_intact();
}

TEST_P(Carried, PoolMemoryThatHasMoved) {
  HoardingPool pool(*gpu);
  CUstream stream = new_stream();
  const Tagged first = pool.allocate(64 * mebibyte, stream);
  const Tagged survivor = pool.allocate(4096, stream);
  pool.free(first, stream);
  const Tagged larger = pool.allocate(100 * mebibyte, stream);
  disturb();
  const Tagged later = pool.allocate(4096, stream);
  pool.free(larger, stream);
  const Tagged largest = pool.allocate(200 * mebibyte, stream);
  for (const Tagged& each : {survivor, later, largest}) pool.free(each, stream);
  pool.expect_tags_intact();
}

TEST(FreeWithNoStream, GivesNoOtherStreamABlockThatItsLastOwnerStillUses) {
  const Gpu gpu;
  CUstream busy = new_stream();
  CUstream other = new_stream();
  std::array<CUdeviceptr, 3> owners{};
  EXPECT_OK(cuMemAllocAsync(owners.data(), page, busy));
  EXPECT_OK(gpu.run("spin", busy, int64_t{100'000'000}));
  EXPECT_OK(gpu.run(poke, busy, owners[0], 1U));
  EXPECT_OK(cuMemFreeAsync(owners[0], busy));
  EXPECT_OK(cuMemAllocAsync(&owners[1], page, busy));
  EXPECT_OK(cuMemFree(owners[1]));
  EXPECT_OK(cuStreamSynchronize(nullptr));
  EXPECT_OK(cuMemAllocAsync(&owners[2], page, other));
  EXPECT_OK(gpu.run(poke, other, owners[2], 2U));
  EXPECT_OK(cuCtxSynchronize());
  EXPECT_EQ(read_word(owners[2]), 2U);
}

}  // namespace
}  // namespace scenario
