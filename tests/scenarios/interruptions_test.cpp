// A switch or a call that goes wrong at driver call 1, then at 2, and so on; and what switches leak.

#include <dirent.h>
#include <sys/resource.h>
#include <unistd.h>

#include <fstream>
#include <map>
#include <optional>

#include "harness.hpp"

namespace scenario {
namespace {

// TSan is the slowest, and has little to find where a program has one thread.
#ifdef __SANITIZE_THREAD__
constexpr unsigned calls_a_step = 17;
#else
constexpr unsigned calls_a_step = thinning;
#endif

constexpr CUresult injected = CUDA_ERROR_OUT_OF_MEMORY;

/// Some of everything that is carried.
struct Program {
  Program() {
    const unsigned value = 30;
    CUdeviceptr scale = 0;
    EXPECT_OK(cuCtxEnablePeerAccess(peer.context, 0));
    EXPECT_OK(cuCtxSetLimit(CU_LIMIT_STACK_SIZE, 2048));
    EXPECT_OK(cuMemAlloc(&large, 4 << 20));
    EXPECT_OK(cuMemAllocHost(reinterpret_cast<void**>(&pinned), 5 * sizeof value));
    EXPECT_OK(cuModuleGetGlobal(&scale, nullptr, gpu.module, "scale"));
    EXPECT_OK(cuMemcpyHtoD(scale, &value, sizeof value));
    EXPECT_OK(cuMemAllocAsync(&pooled, sizeof value, stream));
    EXPECT_OK(cuMemAddressReserve(&mapped, page, 0, 0, 0));
    const CUmemGenericAllocationHandle physical = new_physical();
    map_page(mapped, physical);
    EXPECT_OK(cuMemRelease(physical));
    EXPECT_OK(gpu.run("write_surface", stream, new_surface(array), 0U, 0U, 33U));
    source = capture(stream, [&] {
      EXPECT_OK(gpu.run("read_texture", stream, pooled, texture, 0U, 0U));
      EXPECT_OK(cuMemcpyDtoDAsync(mapped, pooled, sizeof value, stream));
    });
    graph = instantiate(source);
    EXPECT_OK(cuCtxSynchronize());
  }

  /// Uses all of it, and returns the first error. With no error, the results must be right.
  CUresult use() const {
    std::fill_n(pinned, 5, 0);
    const std::vector<std::function<CUresult()>> steps{
        [&] { return launch(read_settings, stream, large); },
        [&] { return cuMemcpyDtoDAsync(large + 8, word, 4, stream); },
        [&] { return cuMemcpyDtoDAsync(large + 12, remote, 4, stream); },
        [&] { return launch(add, stream, remote, 1U, 0U); },
        [&] { return cuGraphLaunch(graph, stream); },
        [&] { return cuMemcpyDtoDAsync(large + 16, mapped, 4, stream); },
        [&] { return cuMemcpyDtoHAsync(pinned, large, 20, stream); },
        [&] { return cuEventRecord(event, stream); },
        [&] { return cuEventSynchronize(event); }};
    for (const auto& step : steps) {
      if (const CUresult result = step(); result != CUDA_SUCCESS) return result;
    }
    EXPECT_EQ(std::vector(pinned, pinned + 5), (std::vector<unsigned>{30, 7, 11, 22, 33}));
    return CUDA_SUCCESS;
  }

  Gpu peer{1};
  CUdeviceptr remote = new_word(22);
  Gpu gpu;
  CUdeviceptr word = new_word(11);
  CUfunction read_settings = gpu.kernel("read_settings");
  CUfunction add = gpu.kernel("add");
  CUstream stream = new_stream();
  CUevent event = new_event();
  CUarray array = new_array();
  CUtexObject texture = new_texture(array);
  CUgraph source = nullptr;
  CUgraphExec graph = nullptr;
  CUdeviceptr large = 0;
  CUdeviceptr pooled = 0;
  CUdeviceptr mapped = 0;
  unsigned* pinned = nullptr;
};

enum Outcome { recovered = 10, stuck, past_the_last_call };

/// Handles are rebuilt when first used, so the mishap may strike in any call, and be told by one.
Outcome carry_on(const Program& program) {
  CUresult result = program.use();
  if (result != CUDA_SUCCESS) {
    take_any_error();
    result = program.use();
  }
  if (board::disarm()) {
    EXPECT_OK(result);
    return past_the_last_call;
  }
  if (result == CUDA_SUCCESS) return recovered;
  EXPECT_TRUE(result == illegal_address || result == CUDA_ERROR_ASSERT) << name_of(result);
  EXPECT_NE(cuCtxSynchronize(), CUDA_SUCCESS);
  EXPECT_RESULT(program.use(), result);
  EXPECT_TRUE(!report().empty() && !report().back().recovered && !report().back().reason.empty());
  return stuck;
}

void at_every_call(const std::function<Outcome(uint64_t nth)>& attempt) {
  uint64_t nth = 1;
  for (;; nth += calls_a_step) {
    const int status = in_child([&] { return attempt(nth); });
    if (status == past_the_last_call) break;
    ASSERT_TRUE(status == recovered || status == stuck) << "status " << status << " at call " << nth;
  }
  EXPECT_GT(nth, 20U) << "no switch is that short";
}

TEST(InterruptionsOnSim, ACallOfARecoveryFails) {
  at_every_call([](uint64_t nth) {
    const Program program;
    program.gpu.crash();
    board::fail_call(nth, injected);
    CUresult result = cuCtxSynchronize();
    if (result == injected) result = cuCtxSynchronize();
    EXPECT_RESULT(result, illegal_address);
    return carry_on(program);
  });
}

TEST(InterruptionsOnSim, ASecondFaultLandsInARecovery) {
  at_every_call([](uint64_t nth) {
    const Program program;
    program.gpu.crash();
    board::fault_at_call(nth, CUDA_ERROR_ASSERT);
    EXPECT_NE(cuCtxSynchronize(), CUDA_SUCCESS);
    return carry_on(program);
  });
}

/// Calls that are not waits. None of them may fail for a fault.
void make_and_end_some_of_everything(const Gpu& gpu, CUcontext peer) {
  CUdeviceptr plain = 0;
  CUdeviceptr mapped = 0;
  void* pinned = nullptr;
  CUmodule module = nullptr;
  CUfunction function = nullptr;
  CUgraph graph = nullptr;
  CUgraphNode node = nullptr;
  alignas(4096) std::array<char, 4096> own{};
  EXPECT_OK(cuCtxEnablePeerAccess(peer, 0));
  EXPECT_OK(cuMemAlloc(&plain, 4 << 20));
  EXPECT_OK(cuMemAllocHost(&pinned, 4));
  EXPECT_OK(cuMemHostRegister(own.data(), own.size(), 0));
  EXPECT_OK(cuMemAddressReserve(&mapped, page, 0, 0, 0));
  const CUmemGenericAllocationHandle physical = new_physical();
  map_page(mapped, physical);
  CUstream stream = new_stream();
  CUevent event = new_event();
  CUmemoryPool pool = new_pool();
  CUarray array = new_array();
  const CUtexObject texture = new_texture(array);
  const CUsurfObject surface = new_surface(array);
  EXPECT_OK(cuModuleLoadData(&module, kernels_ptx().c_str()));
  EXPECT_OK(cuModuleGetFunction(&function, module, "add"));
  EXPECT_OK(cuGraphCreate(&graph, 0));
  EXPECT_OK(cuGraphAddEmptyNode(&node, graph, nullptr, 0));
  CUgraphExec executable = instantiate(graph);

  CUgraph clone = nullptr;
  CUlibrary library = nullptr;
  CUkernel kernel = nullptr;
  CUmipmappedArray mipmap = nullptr;
  CUarray level = nullptr;
  CUdeviceptr pooled = 0;
  CUdeviceptr variable = 0;
  CUmemGenericAllocationHandle retained = 0;
  const CUDA_ARRAY3D_DESCRIPTOR shape{4, 4, 0, CU_AD_FORMAT_UNSIGNED_INT32, 1, 0};
  EXPECT_OK(cuGraphClone(&clone, graph));
  EXPECT_OK(cuLibraryLoadData(&library, kernels_ptx().c_str(), nullptr, nullptr, 0, nullptr, nullptr, 0));
  EXPECT_OK(cuLibraryGetKernel(&kernel, library, "add"));
  EXPECT_OK(cuKernelGetFunction(&function, kernel));
  EXPECT_OK(cuModuleGetGlobal(&variable, nullptr, module, "scale"));
  EXPECT_OK(cuMipmappedArrayCreate(&mipmap, &shape, 2));
  EXPECT_OK(cuMipmappedArrayGetLevel(&level, mipmap, 1));
  EXPECT_OK(cuDeviceSetMemPool(0, pool));
  EXPECT_OK(cuMemAllocAsync(&pooled, 4, stream));
  EXPECT_OK(cuMemRetainAllocationHandle(&retained, reinterpret_cast<void*>(mapped)));
  EXPECT_OK(cuCtxSetLimit(CU_LIMIT_STACK_SIZE, 2048));

  EXPECT_OK(cuMemRelease(retained));
  EXPECT_OK(cuMemFreeAsync(pooled, stream));
  expect_ok_or_lost(cuMipmappedArrayDestroy(mipmap));
  EXPECT_OK(cuLibraryUnload(library));
  EXPECT_OK(cuGraphDestroy(clone));
  EXPECT_OK(cuGraphExecDestroy(executable));
  EXPECT_OK(cuGraphDestroyNode(node));
  EXPECT_OK(cuGraphDestroy(graph));
  EXPECT_OK(cuModuleUnload(module));
  EXPECT_OK(cuSurfObjectDestroy(surface));
  EXPECT_OK(cuTexObjectDestroy(texture));
  expect_ok_or_lost(cuArrayDestroy(array));
  EXPECT_OK(cuMemPoolDestroy(pool));
  EXPECT_OK(cuEventDestroy(event));
  EXPECT_OK(cuStreamDestroy(stream));
  EXPECT_OK(cuMemUnmap(mapped, page));
  EXPECT_OK(cuMemRelease(physical));
  EXPECT_OK(cuMemAddressFree(mapped, page));
  expect_ok_or_lost(cuMemHostUnregister(own.data()));
  expect_ok_or_lost(cuMemFreeHost(pinned));
  expect_ok_or_lost(cuMemFree(plain));
  EXPECT_OK(cuCtxDisablePeerAccess(peer));
  EXPECT_OK(cuCtxEnablePeerAccess(peer, 0));
  EXPECT_EQ(current_context(), gpu.context);
}

TEST(InterruptionsOnSim, AFaultLandsInACallThatIsThenMadeAgain) {
  set_option("UNSTICK_MEMORY_LIMIT", "64MiB");
  at_every_call([](uint64_t nth) {
    const Gpu peer(1);
    const CUdeviceptr remote = new_word(22);
    const Gpu gpu;
    board::fault_at_call(nth, illegal_address);
    make_and_end_some_of_everything(gpu, peer.context);
    if (board::disarm()) return past_the_last_call;

    EXPECT_RESULT(cuCtxSynchronize(), illegal_address);
    EXPECT_OK(gpu.run("add", nullptr, remote, 1U, 1U));
    EXPECT_EQ(read_word(remote), 23U);
    size_t left = 0;
    size_t total = 0;
    EXPECT_OK(cuMemGetInfo(&left, &total));
    EXPECT_EQ(left, total);
    expect_recoveries(1);
    return recovered;
  });
}

TEST(InterruptionsOnSim, AFaultLandsInADrill) {
  // The program's set-up has four waits.
  set_option("UNSTICK_DRILL", "5");
  at_every_call([](uint64_t nth) {
    const Program program;
    expect_recoveries(0);
    board::fault_at_call(nth, CUDA_ERROR_ASSERT);
    take_any_error();
    return carry_on(program);
  });
}

int64_t entries_of(const char* path) {
  int64_t count = 0;
  DIR* directory = opendir(path);
  while (readdir(directory) != nullptr) ++count;
  closedir(directory);
  return count;
}

/// What the process holds, in the driver and in the system.
std::map<std::string, int64_t> holdings() {
  using board::Live;
  return {{"contexts", board::count(Live::context)},         {"objects", board::count(Live::object)},
          {"allocations", board::count(Live::allocation)},   {"host ranges", board::count(Live::host_range)},
          {"reservations", board::count(Live::reservation)}, {"mappings", board::count(Live::mapping)},
          {"descriptors", entries_of("/proc/self/fd")},      {"threads", entries_of("/proc/self/task")}};
}

/// The end of a retirement, and loading the next copy, come after the old one is unloaded.
std::map<std::string, int64_t> settled_holdings(int64_t copies = 2) {
  wait_for_retirement(copies);
  std::map<std::string, int64_t> last;
  int times_unchanged = 0;
  EXPECT_TRUE(eventually([&] {
    const auto now = holdings();
    times_unchanged = std::exchange(last, now) == now ? times_unchanged + 1 : 0;
    return times_unchanged == 50;
  }));
  return last;
}

void expect_holdings_within(const std::map<std::string, int64_t>& limits) {
  const auto is_within = [&](const auto& each) { return each.second <= limits.at(each.first); };
  std::map<std::string, int64_t> now;
  EXPECT_TRUE(eventually([&] {
    now = holdings();
    return std::all_of(now.begin(), now.end(), is_within);
  })) << testing::PrintToString(now)
      << " exceeds " << testing::PrintToString(limits);
}

int64_t address_space() {
  int64_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages;
  return pages * getpagesize();
}

TEST(LeaksOnSim, ARetiredInstanceKeepsNothingOnTheGpu) {
  set_option("UNSTICK_SPARE", "off");
  const Program program;
  const auto fault_and_use = [&](int times) {
    for (int i = 0; i < times; ++i) {
      program.gpu.fault();
      EXPECT_OK(program.use());
    }
  };
  fault_and_use(2);
  const auto early = settled_holdings();
  fault_and_use(20);
  expect_holdings_within(early);

  // These outlive contexts.
  CUmemoryPool pool = nullptr;
  EXPECT_OK(cuGraphExecDestroy(program.graph));
  EXPECT_OK(cuGraphDestroy(program.source));
  EXPECT_OK(cuMemFree(program.pooled));
  EXPECT_OK(cuDeviceGetMemPool(&pool, 0));
  EXPECT_OK(cuMemPoolTrimTo(pool, 0));
  EXPECT_OK(cuMemUnmap(program.mapped, page));
  for (const CUdevice device : {0, 1}) EXPECT_OK(cuDevicePrimaryCtxReset(device));
  // Not all objects: the first copy stays loaded, with the graphs that it had in host memory.
  for (const auto kind : {board::Live::context, board::Live::module, board::Live::allocation,
                          board::Live::host_range, board::Live::mapping}) {
    EXPECT_EQ(board::count(kind), 0) << static_cast<int>(kind);
  }
}

TEST(LeaksOnSim, SparesThatAreUsedOrGivenUpKeepNothing) {
  const Program program;
  const auto fault_and_settle = [&] {
    const int64_t started = board::count(board::Live::start);
    program.gpu.fault();
    EXPECT_OK(program.use());
    settle_background_work();
    // The first copy, the current one and the spare, which has the program's two contexts and the module that
    // it has launched from.
    EXPECT_TRUE(eventually([&] {
      return board::count(board::Live::start) > started && board::count(board::Live::context) == 4 &&
             board::count(board::Live::module) == 2;
    }));
    return settled_holdings(3);
  };
  fault_and_settle();
  const auto early = fault_and_settle();
  for (int i = 0; i < 3; ++i) {
    CUdeviceptr too_much = 0;
    if (i != 0) EXPECT_RESULT(cuMemAlloc(&too_much, size_t{1} << 31), CUDA_ERROR_OUT_OF_MEMORY);
    fault_and_settle();
  }
  expect_holdings_within(early);
}

TEST(LeaksOnSim, AHundredDrillsHoldNoMoreThanTen) {
  // The program's set-up has four waits, and each use has one.
  set_option("UNSTICK_DRILL", "1");
  const Program program;
  const auto drill = [&](int times) {
    for (int i = 0; i < times; ++i) EXPECT_OK(program.use());
  };
  drill(6);
  const auto early = settled_holdings();
  [[maybe_unused]] const int64_t early_space = address_space();
  drill(90 / thinning);
  expect_recoveries(10 + 90 / thinning);
  expect_holdings_within(early);
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
  // The C library keeps a few stacks and arenas for reuse. One copy that was not reclaimed is 4 GiB.
  constexpr int64_t cached = 128 << 20;
  EXPECT_TRUE(eventually([&] { return address_space() <= early_space + cached; }))
      << (address_space() - early_space) / (1 << 20) << " MiB more";
#endif
}

TEST(LeaksOnSim, AThreadCanOutliveTheInstancesThatItCalled) {
  const Gpu gpu = gpu_with("UNSTICK_SPARE", "off");
  gpu.fault();
  std::optional<Worker> veteran(std::in_place, gpu.context);
  veteran->run([&] { gpu.expect_working(); });
  gpu.fault();
  wait_for_retirement();
  veteran.reset();
  gpu.expect_working();
}

TEST(ScaleOnSim, AHundredThousandAllocationsNeedFewDescriptors) {
  const rlimit limit{1024, 1024};
  ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &limit), 0);
  board::set_device_memory(size_t{16} << 30);
  Gpu gpu;
  // With a constant, the switch would search all this memory, which makes the simulator's pages resident.
  std::string without_constants = kernels_ptx();
  for (size_t at = 0; (at = without_constants.find(".const", at)) != std::string::npos;)
    without_constants.replace(at, 6, ".global");
  EXPECT_OK(cuModuleUnload(gpu.module));
  EXPECT_OK(cuModuleLoadData(&gpu.module, without_constants.c_str()));
  // More than a thousand are too large to share a page. Writing to all would make them resident.
  constexpr unsigned written_every = 97;
  std::vector<CUdeviceptr> buffers(100'000);
  for (unsigned i = 0; i < buffers.size(); ++i) {
    const size_t size = i % 80 == 0 ? page + i : size_t{4} << i % 14;
    ASSERT_EQ(cuMemAlloc(&buffers[i], size), CUDA_SUCCESS) << "allocation " << i;
    if (i % written_every == 0) EXPECT_OK(cuMemsetD32(buffers[i], i, 1));
  }
  EXPECT_OK(cuCtxSynchronize());
  gpu.fault();
  expect_recoveries(1);
  for (unsigned i = 0; i < buffers.size(); i += written_every) ASSERT_EQ(read_word(buffers[i]), i);
  for (const CUdeviceptr buffer : buffers) ASSERT_EQ(cuMemFree(buffer), CUDA_SUCCESS);
}

}  // namespace
}  // namespace scenario
