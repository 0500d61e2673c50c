// Memory other than plain allocations: pools, the program's own mappings, arrays, and what is shared.

#include <unistd.h>

#include <atomic>
#include <numeric>
#include <set>

#include "carried.hpp"

namespace scenario {
namespace {

cuuint64_t attribute_of(CUmemoryPool pool, CUmemPool_attribute attribute) {
  cuuint64_t value = 0;
  EXPECT_OK(cuMemPoolGetAttribute(pool, attribute, &value));
  return value;
}

CUmemoryPool current_pool() {
  CUmemoryPool pool = nullptr;
  EXPECT_OK(cuDeviceGetMemPool(&pool, 0));
  return pool;
}

TEST_P(Carried, StreamOrderedAllocations) {
  CUstream stream = new_stream();
  CUmemoryPool pool = current_pool();
  CUdeviceptr small = 0;
  CUdeviceptr large = 0;
  CUdeviceptr empty = 1;
  EXPECT_OK(cuMemAllocAsync(&small, 100, stream));
  EXPECT_OK(cuMemAllocAsync(&large, 3 << 20, stream));
  EXPECT_OK(cuMemAllocAsync(&empty, 0, stream));
  EXPECT_OK(gpu->run("poke_both", stream, small, large, 5U));
  disturb();

  CUcontext owner = gpu->context;
  CUmemoryPool source = nullptr;
  EXPECT_OK(cuPointerGetAttribute(&owner, CU_POINTER_ATTRIBUTE_CONTEXT, small));
  EXPECT_OK(cuPointerGetAttribute(&source, CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE, small));
  EXPECT_EQ(owner, nullptr);
  EXPECT_EQ(source, pool);
  EXPECT_EQ(empty, 0U);
  EXPECT_EQ(attribute_of(pool, CU_MEMPOOL_ATTR_USED_MEM_CURRENT), (3U << 20) + 100);
  EXPECT_EQ(read_word(small) + read_word(large), 10U);
  EXPECT_OK(cuMemFreeAsync(small, stream));
  EXPECT_OK(cuStreamSynchronize(stream));
  EXPECT_EQ(attribute_of(pool, CU_MEMPOOL_ATTR_USED_MEM_CURRENT), 3U << 20);
  EXPECT_OK(cuMemFree(large));
}

TEST_P(Carried, APoolAndItsSettings) {
  CUmemoryPool by_default = current_pool();
  CUmemoryPool pool = new_pool();
  cuuint64_t threshold = 64 << 20;
  int off = 0;
  CUdeviceptr word = 0;
  EXPECT_OK(cuMemPoolSetAttribute(by_default, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &threshold));
  EXPECT_OK(cuMemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_REUSE_ALLOW_OPPORTUNISTIC, &off));
  EXPECT_OK(cuDeviceSetMemPool(0, pool));
  EXPECT_OK(cuMemAllocAsync(&word, 512, nullptr));
  EXPECT_OK(gpu->run(poke, nullptr, word, 5U));
  disturb();

  CUdeviceptr second = 0;
  EXPECT_EQ(current_pool(), pool);
  EXPECT_EQ(attribute_of(by_default, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD), threshold);
  EXPECT_EQ(attribute_of(pool, CU_MEMPOOL_ATTR_REUSE_ALLOW_OPPORTUNISTIC), 0U);
  EXPECT_OK(cuMemAllocFromPoolAsync(&second, 1024, pool, nullptr));
  EXPECT_OK(cuMemFreeAsync(second, nullptr));
  EXPECT_OK(cuStreamSynchronize(nullptr));
  EXPECT_OK(cuMemPoolTrimTo(pool, 0));
  EXPECT_EQ(attribute_of(pool, CU_MEMPOOL_ATTR_USED_MEM_CURRENT), 512U);
  EXPECT_EQ(attribute_of(pool, CU_MEMPOOL_ATTR_USED_MEM_HIGH), 1536U);

  // An allocation outlives its pool.
  EXPECT_OK(cuMemPoolDestroy(pool));
  EXPECT_EQ(current_pool(), by_default);
  EXPECT_EQ(read_word(word), 5U);
  EXPECT_OK(cuMemFreeAsync(word, nullptr));
}

TEST_P(CarriedOnSim, MemoryFreedOnOneStreamIsNotReusedEarlyOnAnother) {
  const CUdeviceptr result = new_word();
  CUstream first = new_stream();
  CUstream second = new_stream();
  CUdeviceptr freed = 0;
  CUdeviceptr taken = 0;
  EXPECT_OK(cuMemAllocAsync(&freed, 4096, first));
  disturb();
  // The simulator runs work in the order it was queued, so early reuse shows only in the address.
  EXPECT_OK(gpu->run(poke, first, freed, 1U));
  EXPECT_OK(cuMemcpyDtoDAsync(result, freed, sizeof(unsigned), first));
  EXPECT_OK(cuMemFreeAsync(freed, first));
  EXPECT_OK(cuMemAllocAsync(&taken, 4096, second));
  EXPECT_NE(taken, freed);
  EXPECT_OK(gpu->run(poke, second, taken, 2U));
  disturb();
  EXPECT_EQ(read_word(result), 1U);
  EXPECT_EQ(read_word(taken), 2U);
}

TEST(PoolOnSim, MemoryFreedOnOneStreamServesAnotherOnceItIsFinished) {
  const Gpu gpu;
  for (int round = 0; round < 4; ++round) {
    CUstream stream = new_stream();
    CUdeviceptr most_of_the_device = 0;
    EXPECT_OK(cuMemAllocAsync(&most_of_the_device, 600 << 20, stream));
    // The free behind this is lost with it, and must count all the same.
    if (round == 1) gpu.crash(stream);
    EXPECT_OK(cuMemFreeAsync(most_of_the_device, stream));
    EXPECT_RESULT(cuStreamSynchronize(stream), round == 1 ? illegal_address : CUDA_SUCCESS);
  }
  expect_recoveries(1);
}

CUdeviceptr reserve(size_t size) {
  CUdeviceptr base = 0;
  EXPECT_OK(cuMemAddressReserve(&base, size, 0, 0, 0));
  return base;
}

TEST_P(Carried, AMappingWhoseHandleWasReleased) {
  const CUdeviceptr base = reserve(2 * page);
  for (const CUdeviceptr address : {base, base + page}) {
    const CUmemGenericAllocationHandle handle = new_physical();
    map_page(address, handle);
    EXPECT_OK(cuMemRelease(handle));
  }
  const CUdeviceptr across = base + page - sizeof(unsigned);
  EXPECT_OK(cuMemsetD32(across, 5, 2));
  disturb();

  const CUmemLocation device{CU_MEM_LOCATION_TYPE_DEVICE, 0};
  std::array<unsigned, 2> read{};
  unsigned long long access = 0;
  CUmemGenericAllocationHandle retained = 0;
  CUmemAllocationProp properties{};
  EXPECT_OK(gpu->run("add", nullptr, across, 2U, 1U));
  EXPECT_OK(cuMemcpyDtoH(read.data(), across, sizeof read));
  EXPECT_EQ(read, (std::array{6U, 6U}));
  EXPECT_OK(cuMemGetAccess(&access, &device, base));
  EXPECT_EQ(access, CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
  EXPECT_OK(cuMemRetainAllocationHandle(&retained, reinterpret_cast<void*>(base)));
  EXPECT_OK(cuMemGetAllocationPropertiesFromHandle(&properties, retained));
  EXPECT_EQ(properties.requestedHandleTypes, CU_MEM_HANDLE_TYPE_NONE);
  EXPECT_OK(cuMemRelease(retained));
  EXPECT_OK(cuMemUnmap(base, 2 * page));
  EXPECT_OK(cuMemAddressFree(base, 2 * page));
}

TEST_P(Carried, MappingsChangedAfterTheSwitch) {
  const CUdeviceptr base = reserve(3 * page);
  const CUmemGenericAllocationHandle moved = new_physical();
  const CUmemGenericAllocationHandle set_aside = new_physical();
  map_page(base, moved);
  map_page(base + page, set_aside);
  EXPECT_OK(gpu->run(poke, nullptr, base, 1U));
  EXPECT_OK(gpu->run(poke, nullptr, base + page, 2U));
  EXPECT_OK(cuCtxSynchronize());
  EXPECT_OK(cuMemUnmap(base + page, page));
  disturb();
  EXPECT_OK(cuMemUnmap(base, page));
  map_page(base, set_aside);
  map_page(base + 2 * page, moved);
  EXPECT_EQ(read_word(base), 2U);
  EXPECT_EQ(read_word(base + 2 * page), 1U);
  EXPECT_OK(cuMemRelease(moved));
  EXPECT_OK(cuMemRelease(set_aside));
}

TEST_P(Carried, PhysicalMemoryExportedAfterTheSwitch) {
  const CUdeviceptr base = reserve(2 * page);
  const CUmemGenericAllocationHandle handle = new_physical(by_descriptor);
  map_page(base, handle);
  EXPECT_OK(gpu->run(poke, nullptr, base, 5U));
  disturb();
  map_page(base + page, import_again(handle));
  EXPECT_OK(gpu->run("add", nullptr, base, 1U, 1U));
  EXPECT_EQ(read_word(base + page), 6U);
}

TEST_P(CarriedOnSim, APeersAccessToPoolAndMappedMemory) {
  const Gpu peer(1);
  Worker on_peer(peer.context);
  EXPECT_OK(cuCtxSetCurrent(gpu->context));
  CUmemAccessDesc access{{CU_MEM_LOCATION_TYPE_DEVICE, 1}, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  CUmemoryPool pool = new_pool();
  const CUdeviceptr mapped = reserve(2 * page);
  CUdeviceptr earlier = 0;
  CUdeviceptr later = 0;
  map_page(mapped, new_physical());
  map_page(mapped + page, new_physical());
  EXPECT_OK(cuMemSetAccess(mapped, page, &access, 1));
  EXPECT_OK(cuMemAllocFromPoolAsync(&earlier, 4, pool, nullptr));
  EXPECT_OK(cuMemPoolSetAccess(pool, &access, 1));
  disturb();

  CUmemAccess_flags flags{};
  EXPECT_OK(cuMemPoolGetAccess(&flags, pool, &access.location));
  EXPECT_EQ(flags, access.flags);
  EXPECT_OK(cuMemAllocFromPoolAsync(&later, 8 << 20, pool, nullptr));
  on_peer.run([&] {
    for (const CUdeviceptr word : {mapped, earlier, later}) EXPECT_OK(peer.run(poke, nullptr, word, 5U));
    EXPECT_EQ(read_word(mapped) + read_word(earlier) + read_word(later), 15U);
    EXPECT_OK(peer.run(poke, nullptr, mapped + page, 5U));
    EXPECT_RESULT(cuCtxSynchronize(), illegal_address);
  });
}

CUdeviceptr used_and_freed(const Gpu& gpu) {
  CUdeviceptr buffer = 0;
  EXPECT_OK(cuMemAlloc(&buffer, 64 << 20));
  EXPECT_OK(gpu.run(poke, nullptr, buffer, 1U));
  EXPECT_OK(cuMemFree(buffer));
  return buffer;
}

TEST_P(Carried, AWriteToAFreedLargeBufferFaults) {
  used_and_freed(*gpu);
  disturb();
  EXPECT_OK(gpu->run(poke, nullptr, used_and_freed(*gpu), 1U));
  EXPECT_RESULT(cuCtxSynchronize(), illegal_address);
}

TEST(FreedMemory, StaysOutOfReachAcrossASwitchUntilItIsAllocatedAgain) {
  const Gpu gpu;
  const CUdeviceptr freed = used_and_freed(gpu);
  for (int round = 0; round < 2; ++round) {
    EXPECT_OK(gpu.run(poke, nullptr, freed, 1U));
    EXPECT_RESULT(cuCtxSynchronize(), illegal_address);
  }
  CUdeviceptr again = 0;
  EXPECT_OK(cuMemAlloc(&again, 64 << 20));
  EXPECT_OK(gpu.run(poke, nullptr, again, 5U));
  EXPECT_EQ(read_word(again), 5U);
  expect_recoveries(2);
}

/// Maps a new page of the host's memory there, for the CPU and device 0.
volatile unsigned* map_host_page(CUdeviceptr address) {
  CUmemAllocationProp properties{};
  properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location = {CU_MEM_LOCATION_TYPE_HOST_NUMA, 0};
  const CUmemAccessDesc access{properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  CUmemGenericAllocationHandle physical = 0;
  EXPECT_OK(cuMemCreate(&physical, page, &properties, 0));
  map_page(address, physical);
  EXPECT_OK(cuMemSetAccess(address, page, &access, 1));
  EXPECT_OK(cuMemRelease(physical));
  return reinterpret_cast<unsigned*>(address);
}

bool cpu_can_read(CUdeviceptr address) {
  std::array<int, 2> ends{};
  EXPECT_EQ(pipe(ends.data()), 0);
  const bool can = write(ends[1], reinterpret_cast<void*>(address), 1) == 1;
  for (const int each : ends) close(each);
  return can;
}

/// TSan would take the mapping of the same memory at the same address for a write.
__attribute__((no_sanitize("thread"))) void count_up(volatile unsigned& word) { word = word + 1; }

TEST_P(Carried, HostMemoryThatTheProgramMapped) {
  const CUdeviceptr base = reserve(page);
  volatile unsigned* words = map_host_page(base);
  words[0] = 0;
  words[1] = 0;
  std::atomic<bool> is_done = false;
  unsigned counted = 0;
  std::thread counter([&] {
    for (; !is_done; ++counted, usleep(10)) count_up(words[1]);
  });
  for (unsigned round = 1; round <= 2; ++round) {
    disturb();
    settle_background_work();
    EXPECT_OK(gpu->run("add", nullptr, base, 1U, 1U));
    EXPECT_OK(cuCtxSynchronize());
    EXPECT_EQ(+words[0], round);
  }
  is_done = true;
  counter.join();
  EXPECT_EQ(+words[1], counted);
  EXPECT_OK(cuMemUnmap(base, page));
  EXPECT_FALSE(cpu_can_read(base));
}

TEST(HostMemory, MappedAfterASwitchOutlivesWhatTheOldInstanceHadThere) {
  const Gpu gpu;
  const CUdeviceptr base = reserve(page);
  map_host_page(base)[0] = 1;
  gpu.fault();
  EXPECT_OK(cuMemUnmap(base, page));
  EXPECT_FALSE(cpu_can_read(base));
  map_host_page(base)[0] = 2;
  settle_background_work();
  ASSERT_TRUE(cpu_can_read(base));
  EXPECT_EQ(read_word(base), 2U);
}

TEST(HostMemory, OutlivesWhatASpareHadThere) {
  const Gpu gpu = gpu_with("UNSTICK_SPARE", "1");
  const CUdeviceptr base = reserve(page);
  map_page(base, new_physical());
  if (is_simulated()) {
    EXPECT_TRUE(eventually([] { return board::count(board::Live::mapping) >= 2; }));
  } else {
    sleep(3);
  }
  EXPECT_OK(cuMemUnmap(base, page));
  volatile unsigned* word = map_host_page(base);
  *word = 5;
  settle_background_work();
  ASSERT_TRUE(cpu_can_read(base));
  gpu.fault();
  settle_background_work();
  ASSERT_TRUE(cpu_can_read(base));
  EXPECT_EQ(+*word, 5U);
  expect_recoveries(1);
}

bool has(CUdevice_attribute attribute) {
  int value = 0;
  EXPECT_OK(cuDeviceGetAttribute(&value, attribute, 0));
  return value != 0;
}

bool is_capable(CUdeviceptr address, CUpointer_attribute attribute) {
  unsigned value = 0;
  EXPECT_OK(cuPointerGetAttribute(&value, attribute, address));
  return value != 0;
}

void expect_fit_as_in_the_driver(const std::function<void()>& disturb) {
  constexpr auto rdma = CU_POINTER_ATTRIBUTE_IS_GPU_DIRECT_RDMA_CAPABLE;
  constexpr auto decompression = CU_POINTER_ATTRIBUTE_IS_HW_DECOMPRESS_CAPABLE;
  const bool has_engine = has(CU_DEVICE_ATTRIBUTE_MEM_DECOMPRESS_ALGORITHM_MASK);
  CUmemPoolProps properties{};
  properties.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, 0};
  properties.usage = has_engine ? CU_MEM_POOL_CREATE_USAGE_HW_DECOMPRESS : 0;
  CUmemoryPool pool = nullptr;
  CUdeviceptr special = 0;
  CUdeviceptr ordinary = 0;
  const CUdeviceptr plain = new_word();
  EXPECT_OK(cuMemPoolCreate(&pool, &properties));
  EXPECT_OK(cuMemAllocFromPoolAsync(&special, 4, pool, nullptr));
  EXPECT_OK(cuMemAllocAsync(&ordinary, 4, nullptr));
  const auto expect_answers = [&] {
    EXPECT_EQ(is_capable(plain, rdma), has(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED));
    EXPECT_TRUE(is_capable(plain, decompression));
    EXPECT_EQ(is_capable(special, decompression), has_engine);
    EXPECT_FALSE(is_capable(ordinary, decompression));
    EXPECT_FALSE(is_capable(ordinary, rdma));
  };
  expect_answers();
  disturb();
  expect_answers();
}

TEST_P(Carried, WhatMemoryIsFitFor) {
  expect_fit_as_in_the_driver([&] { disturb(); });
}

TEST(DecompressionEngineOnSim, CanReachTheSameMemoryAfterAFault) {
  const Gpu gpu = gpu_with("SIM_DECOMPRESS", "1");
  expect_fit_as_in_the_driver([&] { gpu.fault(); });
  expect_recoveries(1);
}

TEST(PlainArrays, MakingOneDoesNotWaitForARunningKernel) {
  const Gpu gpu;
  CUstream stream = new_stream();
  EXPECT_OK(gpu.run("spin", stream, int64_t{2'000'000'000}));
  CUarray array = new_array();
  EXPECT_RESULT(cuStreamQuery(stream), CUDA_ERROR_NOT_READY);
  EXPECT_OK(cuArrayDestroy(array));
}

enum class Direction { in, out };

/// Copies the whole of an array of words, whose shape it asks for.
void transfer(CUarray array, Direction direction, std::vector<unsigned>& words) {
  CUDA_ARRAY3D_DESCRIPTOR shape{};
  EXPECT_OK(cuArray3DGetDescriptor(&shape, array));
  CUDA_MEMCPY3D copy{};
  copy.WidthInBytes = copy.srcPitch = copy.dstPitch = shape.Width * sizeof(unsigned);
  copy.Height = copy.srcHeight = copy.dstHeight = shape.Height;
  copy.Depth = std::max<size_t>(shape.Depth, 1);
  words.resize(shape.Width * copy.Height * copy.Depth);
  copy.srcMemoryType = direction == Direction::in ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_ARRAY;
  copy.dstMemoryType = direction == Direction::in ? CU_MEMORYTYPE_ARRAY : CU_MEMORYTYPE_HOST;
  copy.srcHost = copy.dstHost = words.data();
  copy.srcArray = copy.dstArray = array;
  EXPECT_OK(cuMemcpy3D(&copy));
}

std::vector<unsigned> write_counting(CUarray array, size_t count, unsigned from) {
  std::vector<unsigned> words(count);
  std::iota(words.begin(), words.end(), from);
  transfer(array, Direction::in, words);
  return words;
}

std::vector<unsigned> contents(CUarray array) {
  std::vector<unsigned> words;
  transfer(array, Direction::out, words);
  return words;
}

TEST_P(Carried, ArraysAndMipmapsWithTheirContents) {
  const CUDA_ARRAY3D_DESCRIPTOR cube{8, 4, 2, CU_AD_FORMAT_UNSIGNED_INT32, 1, 0};
  const CUDA_ARRAY3D_DESCRIPTOR square{8, 8, 0, CU_AD_FORMAT_UNSIGNED_INT32, 1, 0};
  const CUDA_ARRAY_DESCRIPTOR strip{16, 2, CU_AD_FORMAT_UNSIGNED_INT32, 1};
  CUarray solid = nullptr;
  CUarray flat = nullptr;
  CUarray level = nullptr;
  CUmipmappedArray mipmap = nullptr;
  EXPECT_OK(cuArray3DCreate(&solid, &cube));
  EXPECT_OK(cuArrayCreate(&flat, &strip));
  EXPECT_OK(cuMipmappedArrayCreate(&mipmap, &square, 3));
  EXPECT_OK(cuMipmappedArrayGetLevel(&level, mipmap, 1));
  const std::vector written{write_counting(solid, 64, 100), write_counting(flat, 32, 200),
                            write_counting(level, 16, 300)};
  disturb();

  CUarray same_level = nullptr;
  CUDA_ARRAY_DESCRIPTOR shape{};
  EXPECT_EQ((std::vector{contents(solid), contents(flat), contents(level)}), written);
  EXPECT_OK(cuMipmappedArrayGetLevel(&same_level, mipmap, 1));
  EXPECT_EQ(same_level, level);
  EXPECT_OK(cuArrayGetDescriptor(&shape, flat));
  EXPECT_TRUE(shape.Width == 16 && shape.Height == 2 && shape.Format == strip.Format);
  EXPECT_OK(cuArrayDestroy(solid));
  EXPECT_OK(cuArrayDestroy(flat));
  EXPECT_OK(cuMipmappedArrayDestroy(mipmap));
}

TEST_P(Carried, TexturesAndSurfacesKeepTheirNumbersDespiteGaps) {
  const CUdeviceptr word = new_word();
  CUarray array = new_array();
  CUDA_RESOURCE_DESC linear{};
  linear.resType = CU_RESOURCE_TYPE_LINEAR;
  linear.res.linear = {new_word(7), CU_AD_FORMAT_UNSIGNED_INT32, 1, sizeof(unsigned)};
  const CUtexObject first_gap = new_texture(array);
  const CUsurfObject surface = new_surface(array);
  const CUsurfObject second_gap = new_surface(array);
  const CUtexObject third_gap = new_texture(linear);
  const CUtexObject of_array = new_texture(array);
  const CUtexObject of_linear = new_texture(linear);
  EXPECT_OK(cuTexObjectDestroy(first_gap));
  EXPECT_OK(cuSurfObjectDestroy(second_gap));
  EXPECT_OK(cuTexObjectDestroy(third_gap));
  EXPECT_OK(gpu->run("write_surface", nullptr, surface, 1U, 2U, 5U));
  disturb();

  const auto read = [&](CUtexObject texture, unsigned x, unsigned y) {
    EXPECT_OK(gpu->run("read_texture", nullptr, word, texture, x, y));
    return read_word(word);
  };
  const CUtexObject later = new_texture(array);
  EXPECT_EQ((std::set{surface, of_array, of_linear, later}).size(), 4U);
  EXPECT_OK(gpu->run("write_surface", nullptr, surface, 3U, 0U, 6U));
  EXPECT_EQ(read(of_array, 1, 2), 5U);
  EXPECT_EQ(read(later, 3, 0), 6U);
  EXPECT_OK(gpu->run("read_linear_texture", nullptr, word, of_linear, 0U));
  EXPECT_EQ(read_word(word), 7U);
  CUDA_RESOURCE_DESC resource{};
  EXPECT_OK(cuTexObjectGetResourceDesc(&resource, of_array));
  EXPECT_EQ(resource.res.array.hArray, array);
  EXPECT_OK(cuTexObjectDestroy(of_array));
  EXPECT_OK(cuSurfObjectDestroy(surface));
}

}  // namespace
}  // namespace scenario
