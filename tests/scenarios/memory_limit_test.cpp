// The memory limit, and the report of an allocation for which there is no room.

#include <atomic>

#include "harness.hpp"

namespace scenario {
namespace {

constexpr CUresult out_of_memory = CUDA_ERROR_OUT_OF_MEMORY;
constexpr size_t mib = 1 << 20;
constexpr size_t limit = 64 * mib;

size_t free_bytes() {
  size_t left = 0;
  size_t total = 0;
  EXPECT_OK(cuMemGetInfo(&left, &total));
  EXPECT_EQ(total, limit);
  return left;
}

CUdeviceptr new_buffer(size_t bytes) {
  CUdeviceptr buffer = 0;
  EXPECT_OK(cuMemAlloc(&buffer, bytes));
  return buffer;
}

void expect_no_room_for(size_t bytes) {
  CUdeviceptr buffer = 0;
  EXPECT_RESULT(cuMemAlloc(&buffer, bytes), out_of_memory);
}

struct MemoryLimit : testing::Test {
  Gpu gpu = gpu_with("UNSTICK_MEMORY_LIMIT", std::to_string(limit).c_str());
};

using MemoryLimitOnSim = MemoryLimit;

struct Allocated {
  CUresult result;
  std::function<CUresult()> release;
};

struct Allocator {
  const char* name;
  Allocated (*allocate)(size_t bytes);
};

Allocated plain(size_t bytes) {
  CUdeviceptr buffer = 0;
  return {cuMemAlloc(&buffer, bytes), [=] { return cuMemFree(buffer); }};
}

Allocated pitched(size_t bytes) {
  CUdeviceptr buffer = 0;
  size_t pitch = 0;
  // Rows are padded to 4096 bytes, and the padding counts.
  return {cuMemAllocPitch(&buffer, &pitch, 4000, bytes / 4096, 4), [=] { return cuMemFree(buffer); }};
}

Allocated in_stream(size_t bytes) {
  CUdeviceptr buffer = 0;
  return {cuMemAllocAsync(&buffer, bytes, nullptr), [=] { return cuMemFreeAsync(buffer, nullptr); }};
}

Allocated from_pool(size_t bytes) {
  CUdeviceptr buffer = 0;
  return {cuMemAllocFromPoolAsync(&buffer, bytes, new_pool(), nullptr), [=] { return cuMemFree(buffer); }};
}

Allocated array(size_t bytes) {
  const CUDA_ARRAY3D_DESCRIPTOR shape{1024, bytes / 4096, 0, CU_AD_FORMAT_UNSIGNED_INT32, 1, 0};
  CUarray made = nullptr;
  return {cuArray3DCreate(&made, &shape), [=] { return cuArrayDestroy(made); }};
}

Allocated physical(size_t bytes) {
  CUmemAllocationProp properties{};
  properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, 0};
  CUmemGenericAllocationHandle made = 0;
  return {cuMemCreate(&made, bytes, &properties, 0), [=] { return cuMemRelease(made); }};
}

struct LimitedMemory : MemoryLimit, testing::WithParamInterface<Allocator> {};

INSTANTIATE_TEST_SUITE_P(, LimitedMemory,
                         testing::Values(Allocator{"plain", plain}, Allocator{"pitched", pitched},
                                         Allocator{"in_stream", in_stream}, Allocator{"from_pool", from_pool},
                                         Allocator{"array", array}, Allocator{"physical", physical}),
                         ByName());

TEST_P(LimitedMemory, CountsAcrossARecoveryUntilItIsFreed) {
  const Allocated first = GetParam().allocate(40 * mib);
  EXPECT_OK(first.result);
  EXPECT_EQ(free_bytes(), 24 * mib);
  EXPECT_RESULT(GetParam().allocate(40 * mib).result, out_of_memory);
  EXPECT_EQ(only("out_of_memory")["live_bytes"], std::to_string(40 * mib));
  gpu.expect_working();

  gpu.fault();
  EXPECT_TRUE(last_fault().recovered) << last_fault().reason;
  EXPECT_EQ(free_bytes(), 24 * mib);
  EXPECT_RESULT(GetParam().allocate(40 * mib).result, out_of_memory);

  EXPECT_OK(first.release());
  EXPECT_OK(cuCtxSynchronize());
  EXPECT_EQ(free_bytes(), limit);
  EXPECT_OK(GetParam().allocate(limit).result);
}

TEST_F(MemoryLimit, ExactlyWhatIsSaidToBeFreeFits) {
  size_t total = 0;
  EXPECT_OK(cuDeviceTotalMem(&total, 0));
  EXPECT_EQ(total, limit);
  new_buffer(1);
  new_buffer(5 * mib + 513);
  const size_t left = free_bytes();
  EXPECT_EQ(left, limit - 5 * mib - 3 * size_t{512});
  expect_no_room_for(left + 512);
  new_buffer(left);
  EXPECT_EQ(free_bytes(), 0U);
  expect_no_room_for(1);
}

TEST_F(MemoryLimit, PinnedMemoryDoesNotCount) {
  void* pinned = nullptr;
  EXPECT_OK(cuMemAllocHost(&pinned, limit + mib));
  EXPECT_EQ(free_bytes(), limit);
}

TEST_F(MemoryLimit, RacingThreadsShareExactlyTheLimit) {
  constexpr size_t each = mib / 4;
  std::atomic<size_t> taken = 0;
  std::array<std::thread, 6> threads;
  for (std::thread& thread : threads) {
    thread = std::thread([&] {
      EXPECT_OK(cuCtxSetCurrent(gpu.context));
      while (taken <= limit && plain(each).result == CUDA_SUCCESS) taken += each;
    });
  }
  for (std::thread& thread : threads) thread.join();
  EXPECT_EQ(taken, limit);
}

TEST_F(MemoryLimit, AResetGivesBackWhatTheContextOwned) {
  new_buffer(limit / 2);
  EXPECT_OK(array(limit / 2).result);
  EXPECT_OK(cuDevicePrimaryCtxReset(0));
  const Gpu again;
  EXPECT_EQ(free_bytes(), limit);
  new_buffer(limit);
}

TEST_F(MemoryLimitOnSim, EachDeviceHasItsOwn) {
  new_buffer(limit);
  const Gpu other(1);
  new_buffer(limit);
  expect_no_room_for(1);
  EXPECT_EQ(only("out_of_memory").device, 1);
}

TEST_F(MemoryLimitOnSim, AShareablePoolCannotPassIt) {
  CUmemoryPool pool = new_pool(by_descriptor);
  CUdeviceptr first = 0;
  CUdeviceptr second = 0;
  EXPECT_RESULT(cuMemAllocFromPoolAsync(&first, limit + mib, pool, nullptr), out_of_memory);
  EXPECT_OK(cuMemAllocFromPoolAsync(&first, 40 * mib, pool, nullptr));
  EXPECT_EQ(free_bytes(), 24 * mib);
  EXPECT_RESULT(cuMemAllocFromPoolAsync(&second, 40 * mib, pool, nullptr), out_of_memory);
  expect_no_room_for(40 * mib);
  EXPECT_OK(cuMemFreeAsync(first, nullptr));
  EXPECT_OK(cuCtxSynchronize());
  EXPECT_EQ(free_bytes(), limit);

  EXPECT_OK(cuDeviceSetMemPool(0, pool));
  EXPECT_OK(in_stream(40 * mib).result);
  EXPECT_RESULT(in_stream(40 * mib).result, out_of_memory);
}

TEST_F(MemoryLimitOnSim, WhatTheDriverRefusesIsNotCounted) {
  board::fail_next("cuMemCreate", invalid_value);
  EXPECT_RESULT(plain(8 * mib).result, invalid_value);
  EXPECT_RESULT(physical(page + 1).result, invalid_value);
  EXPECT_EQ(free_bytes(), limit);
}

TEST_F(MemoryLimit, TheReportGivesTheRequestWhatIsFreeAndTheLargestBuffers) {
  std::map<size_t, CUdeviceptr> buffers;
  for (const size_t size : {3, 7, 1, 6, 2, 5, 4}) buffers[size] = new_buffer(size * mib);
  EXPECT_OK(cuMemFree(new_buffer(30 * mib)));
  expect_no_room_for(50 * mib);
  const Reported event = only("out_of_memory");
  EXPECT_EQ(event.error, name_of(out_of_memory));
  EXPECT_PRED2(mentions, event["call"], "cuMemAlloc");
  EXPECT_EQ(event["memory"], "device");
  EXPECT_EQ(event["requested_bytes"], std::to_string(50 * mib));
  EXPECT_EQ(event["free_bytes"], std::to_string(36 * mib));
  EXPECT_EQ(event["limit_bytes"], std::to_string(limit));
  EXPECT_EQ(event["live_buffers"], "7");
  EXPECT_EQ(event["live_bytes"], std::to_string(28 * mib));
  for (size_t place = 0; place < 5; ++place) {
    const std::string path = "largest/" + std::to_string(place);
    ASSERT_EQ(event[path + "/bytes"], std::to_string((7 - place) * mib));
    EXPECT_EQ(std::stoull(event[path + "/address"], nullptr, 16), buffers[7 - place]);
  }
  EXPECT_EQ(event["largest/5/bytes"], "");
}

TEST(OutOfMemoryOnSim, AFullGpuIsReportedWithNoLimit) {
  const Gpu gpu;
  new_buffer(700 * mib);
  expect_no_room_for(400 * mib);
  gpu.expect_working();
  const Reported event = only("out_of_memory");
  EXPECT_EQ(event["limit_bytes"], "");
  EXPECT_EQ(event["largest/0/bytes"], std::to_string(700 * mib));
  EXPECT_LT(std::stoull(event["free_bytes"]), 400 * mib);
}

// The background worker may let go of a spare's or an old instance's memory at that very moment.
TEST(OutOfMemoryOnSim, MemoryThatComesFreeJustAfterTheDriverRanOutIsUsed) {
  const Gpu gpu;
  new_buffer(4 * mib);
  board::fail_next("cuMemCreate", out_of_memory);
  const CUdeviceptr buffer = new_buffer(8 * mib);
  EXPECT_FALSE(board::disarm());
  EXPECT_OK(cuMemsetD32(buffer, 7, 1));
  EXPECT_EQ(read_word(buffer), 7U);
  EXPECT_TRUE(report().empty());
}

TEST(OutOfMemoryOnSim, PinnedMemoryIsSaidToBeWhatRanOut) {
  const Gpu gpu;
  void* pinned = nullptr;
  EXPECT_OK(cuMemAllocHost(&pinned, 4 * mib));
  board::fail_next("cuMemHostRegister", out_of_memory, 2);
  EXPECT_RESULT(cuMemAllocHost(&pinned, 8 * mib), out_of_memory);
  gpu.expect_working();
  const Reported event = only("out_of_memory");
  EXPECT_EQ(event["memory"], "pinned");
  EXPECT_EQ(event["requested_bytes"], std::to_string(8 * mib));
  EXPECT_EQ(event["largest/0/bytes"], std::to_string(4 * mib));
}

}  // namespace
}  // namespace scenario
