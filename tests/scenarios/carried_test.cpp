// The basic kinds of state that are carried.

#include "carried.hpp"

#include <cstring>
#include <numeric>
#include <set>

namespace scenario {

Carried::Carried() {
  if (GetParam().name.starts_with("drill")) set_option("UNSTICK_DRILL", "1");
  if (GetParam().name == "spare_on_sim") set_option("UNSTICK_SPARE", "1");
  gpu = &started_.emplace();
}

void Carried::disturb() {
  const std::string& how = GetParam().name;
  const auto before = static_cast<int64_t>(switches().size());
  EXPECT_OK(cuCtxSynchronize());
  // The spare has started, but may be anywhere in its work.
  if (how == "spare_on_sim") {
    EXPECT_TRUE(eventually([&] { return board::count(board::Live::start) >= before + 2; }));
  }
  if (how.starts_with("fault") || how == "spare_on_sim") gpu->fault();
  expect_recoveries(how == "undisturbed" ? 0 : before + 1);
}

namespace {

const auto disturbances = testing::Values(Disturbance{"undisturbed"}, Disturbance{"drill"},
                                          Disturbance{"fault"}, Disturbance{"spare_on_sim"});
INSTANTIATE_TEST_SUITE_P(, Carried, disturbances, ByName());
INSTANTIATE_TEST_SUITE_P(, CarriedOnSim, disturbances, ByName());
INSTANTIATE_TEST_SUITE_P(, MostlySimCarried,
                         testing::Values(Disturbance{"undisturbed"}, Disturbance{"drill_on_sim"},
                                         Disturbance{"fault_on_sim"}, Disturbance{"spare_on_sim"}),
                         ByName());

TEST_P(Carried, DeviceMemoryAndThePointersInIt) {
  std::vector<unsigned> written(3 << 19);
  std::iota(written.begin(), written.end(), 1);
  const size_t bytes = written.size() * sizeof(unsigned);
  CUdeviceptr large = 0;
  CUdeviceptr pointer = 0;
  EXPECT_OK(cuMemAlloc(&large, bytes));
  EXPECT_OK(cuMemAlloc(&pointer, sizeof large));
  EXPECT_OK(cuMemcpyHtoD(large, written.data(), bytes));
  EXPECT_OK(cuMemcpyHtoD(pointer, &large, sizeof large));
  disturb();
  EXPECT_OK(gpu->run("poke_indirect", nullptr, pointer, written[0] = 99));
  std::vector<unsigned> read(written.size());
  EXPECT_OK(cuMemcpyDtoH(read.data(), large, bytes));
  EXPECT_TRUE(read == written);

  CUdeviceptr base = 0;
  size_t size = 0;
  CUcontext owner = nullptr;
  EXPECT_OK(cuMemGetAddressRange(&base, &size, large + 100));
  EXPECT_OK(cuPointerGetAttribute(&owner, CU_POINTER_ATTRIBUTE_CONTEXT, large));
  EXPECT_TRUE(base == large && size == bytes && owner == gpu->context);
  EXPECT_OK(cuMemFree(large));
}

TEST_P(Carried, PitchedMemory) {
  const std::array<unsigned, 6> written{1, 2, 3, 4, 5, 6};
  CUDA_MEMCPY2D copy{};
  copy.srcMemoryType = CU_MEMORYTYPE_HOST;
  copy.srcHost = written.data();
  copy.srcPitch = copy.WidthInBytes = 2 * sizeof(unsigned);
  copy.Height = 3;
  copy.dstMemoryType = CU_MEMORYTYPE_DEVICE;
  EXPECT_OK(cuMemAllocPitch(&copy.dstDevice, &copy.dstPitch, copy.WidthInBytes, copy.Height, 4));
  EXPECT_OK(cuMemcpy2D(&copy));
  disturb();
  EXPECT_EQ(copy.dstPitch, 512U);
  EXPECT_EQ(read_word(copy.dstDevice + 2 * copy.dstPitch + sizeof(unsigned)), 6U);
}

TEST_P(Carried, PinnedAndRegisteredHostMemory) {
  alignas(4096) static std::array<unsigned, 1024> own{20};
  unsigned* pinned = nullptr;
  CUdeviceptr mapped = 0;
  unsigned flags = 0;
  EXPECT_OK(cuMemHostAlloc(reinterpret_cast<void**>(&pinned), 100, CU_MEMHOSTALLOC_PORTABLE));
  EXPECT_OK(cuMemHostRegister(own.data(), sizeof own, CU_MEMHOSTREGISTER_DEVICEMAP));
  EXPECT_OK(cuMemHostGetDevicePointer(&mapped, own.data(), 0));
  *pinned = 10;
  disturb();
  EXPECT_OK(gpu->run("add", nullptr, pinned, 1U, 1U));
  EXPECT_OK(gpu->run("add", nullptr, mapped, 1U, 2U));
  EXPECT_OK(cuCtxSynchronize());
  EXPECT_EQ(*pinned, 11U);
  EXPECT_EQ(own[0], 22U);
  EXPECT_OK(cuMemHostGetFlags(&flags, pinned));
  EXPECT_EQ(flags, unsigned{CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP});
  EXPECT_OK(cuMemFreeHost(pinned));
  EXPECT_OK(cuMemHostUnregister(own.data()));
}

TEST_P(Carried, LimitsAndFlags) {
  EXPECT_OK(cuCtxSetLimit(CU_LIMIT_STACK_SIZE, 2048));
  EXPECT_OK(cuCtxSetLimit(CU_LIMIT_MALLOC_HEAP_SIZE, 16 << 20));
  EXPECT_OK(cuCtxSetCacheConfig(CU_FUNC_CACHE_PREFER_L1));
  EXPECT_OK(cuDevicePrimaryCtxSetFlags(0, CU_CTX_SCHED_BLOCKING_SYNC));
  unsigned long long id_before = 0;
  EXPECT_OK(cuCtxGetId(nullptr, &id_before));
  disturb();
  size_t stack = 0;
  size_t heap = 0;
  unsigned flags = 0;
  unsigned long long id = 0;
  CUfunc_cache cache{};
  EXPECT_OK(cuCtxGetLimit(&stack, CU_LIMIT_STACK_SIZE));
  EXPECT_OK(cuCtxGetLimit(&heap, CU_LIMIT_MALLOC_HEAP_SIZE));
  EXPECT_OK(cuCtxGetFlags(&flags));
  EXPECT_OK(cuCtxGetCacheConfig(&cache));
  EXPECT_OK(cuCtxGetId(nullptr, &id));
  EXPECT_EQ(stack, 2048U);
  EXPECT_EQ(heap, 16U << 20);
  EXPECT_EQ(flags & CU_CTX_SCHED_MASK, CU_CTX_SCHED_BLOCKING_SYNC);
  EXPECT_EQ(cache, CU_FUNC_CACHE_PREFER_L1);
  EXPECT_EQ(id, id_before);
}

TEST_P(Carried, CreatedContextsAndEachThreadsStack) {
  Worker other(gpu->context);
  Gpu created = *gpu;
  CUdeviceptr word = 0;
  other.run([&] {
    new_context(CU_CTX_SCHED_YIELD);
    created.load();
    word = new_word(5);
  });
  disturb();
  other.run([&] {
    unsigned flags = 0;
    CUcontext popped = nullptr;
    EXPECT_OK(cuCtxGetFlags(&flags));
    EXPECT_EQ(flags & CU_CTX_SCHED_MASK, CU_CTX_SCHED_YIELD);
    EXPECT_OK(created.run("add", nullptr, word, 1U, 1U));
    EXPECT_EQ(read_word(word), 6U);
    EXPECT_OK(cuCtxPopCurrent(&popped));
    EXPECT_EQ(popped, created.context);
    EXPECT_EQ(current_context(), gpu->context);
  });
  EXPECT_OK(cuCtxDestroy(created.context));
}

TEST_P(MostlySimCarried, ThePrimaryContextsRetainCount) {
  const auto is_active = [] {
    unsigned flags = 0;
    int active = 0;
    EXPECT_OK(cuDevicePrimaryCtxGetState(0, &flags, &active));
    return active != 0;
  };
  EXPECT_OK(cuDevicePrimaryCtxRetain(&gpu->context, 0));
  disturb();
  EXPECT_OK(cuDevicePrimaryCtxRelease(0));
  EXPECT_TRUE(is_active());
  EXPECT_OK(cuDevicePrimaryCtxRelease(0));
  EXPECT_FALSE(is_active());
}

CUresult launch_with_64_kib(CUfunction function, CUdeviceptr word, unsigned value) {
  std::array<void*, 2> arguments{&word, &value};
  const CUlaunchConfig config{1, 1, 1, 1, 1, 1, 64 << 10, nullptr, nullptr, 0};
  return cuLaunchKernelEx(&config, function, arguments.data(), nullptr);
}

TEST_P(Carried, FunctionsAndTheirAttributes) {
  const CUdeviceptr word = new_word();
  CUfunction function = gpu->kernel("poke_through_shared");
  EXPECT_RESULT(launch_with_64_kib(function, word, 1), CUDA_ERROR_INVALID_VALUE);
  EXPECT_OK(cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 64 << 10));
  disturb();
  EXPECT_OK(launch_with_64_kib(function, word, 2));
  EXPECT_EQ(read_word(word), 2U);
  CUmodule module = nullptr;
  EXPECT_OK(cuFuncGetModule(&module, function));
  EXPECT_EQ(module, gpu->module);
  EXPECT_EQ(gpu->kernel("poke_through_shared"), function);
  EXPECT_OK(cuModuleUnload(module));
}

TEST_P(Carried, LibrariesAndTheirKernels) {
  const CUdeviceptr word = new_word();
  CUlibrary library = nullptr;
  CUkernel kernel = nullptr;
  CUfunction function = nullptr;
  unsigned count = 0;
  // The image is a temporary: a program may free it once it is loaded.
  EXPECT_OK(cuLibraryLoadData(&library, kernels_ptx().c_str(), nullptr, nullptr, 0, nullptr, nullptr, 0));
  EXPECT_OK(cuLibraryGetKernel(&kernel, library, "poke_through_shared"));
  EXPECT_OK(cuKernelSetAttribute(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 64 << 10, kernel, 0));
  EXPECT_OK(cuKernelGetFunction(&function, kernel));
  EXPECT_OK(cuLibraryGetKernelCount(&count, library));
  std::vector<CUkernel> enumerated(count);
  EXPECT_OK(cuLibraryEnumerateKernels(enumerated.data(), count, library));
  disturb();
  EXPECT_OK(launch_with_64_kib(reinterpret_cast<CUfunction>(kernel), word, 3));
  EXPECT_EQ(read_word(word), 3U);
  EXPECT_OK(launch_with_64_kib(function, word, 4));
  for (CUkernel each : enumerated) {
    const char* name = "";
    EXPECT_OK(cuKernelGetName(&name, each));
    if (name == std::string("add"))
      EXPECT_OK(launch(reinterpret_cast<CUfunction>(each), nullptr, word, 1U, 10U));
  }
  EXPECT_EQ(read_word(word), 14U);
  EXPECT_OK(cuLibraryUnload(library));
}

TEST_P(Carried, VariablesThatOnlyTheHostWrites) {
  CUdeviceptr scale = 0;
  CUdeviceptr bias = 0;
  CUdeviceptr results = 0;
  const auto settings_seen = [&] {
    std::array<unsigned, 2> seen{};
    EXPECT_OK(gpu->run("read_settings", nullptr, results));
    EXPECT_OK(cuMemcpyDtoH(seen.data(), results, sizeof seen));
    return std::to_string(seen[0]) + " " + std::to_string(seen[1]);
  };
  const unsigned value = 30;
  EXPECT_OK(cuMemAlloc(&results, 8));
  EXPECT_OK(cuModuleGetGlobal(&scale, nullptr, gpu->module, "scale"));
  EXPECT_OK(cuModuleGetGlobal(&bias, nullptr, gpu->module, "bias"));
  EXPECT_OK(cuMemcpyHtoD(scale, &value, sizeof value));
  EXPECT_EQ(settings_seen(), "30 7");
  disturb();
  EXPECT_EQ(settings_seen(), "30 7");
  EXPECT_OK(cuMemcpyHtoD(bias, &value, sizeof value));
  EXPECT_EQ(settings_seen(), "30 30");
  EXPECT_EQ(read_word(scale), 30U);
}

TEST_P(Carried, AVariableWhoseWriterAGoodWaitCovered) {
  const CUdeviceptr word = new_word();
  CUdeviceptr counted = 0;
  EXPECT_OK(cuModuleGetGlobal(&counted, nullptr, gpu->module, "launches_counted"));
  EXPECT_OK(gpu->run("count_launch", nullptr, word));
  EXPECT_OK(gpu->run("count_launch", nullptr, word));
  disturb();
  EXPECT_OK(gpu->run("count_launch", nullptr, word));
  EXPECT_EQ(read_word(word), 3U);
  EXPECT_EQ(read_word(counted), 3U);
}

TEST(DrillOnSim, CarriesAVariableWhoseWriterNoWaitCovered) {
  set_option("UNSTICK_DRILL", "1");
  const Gpu gpu;
  const CUdeviceptr word = new_word();
  CUstream unwaited = new_stream();
  for (int round = 0; round < 3; ++round) {
    EXPECT_OK(gpu.run("count_launch", unwaited, word));
    EXPECT_OK(cuStreamSynchronize(nullptr));
  }
  expect_recoveries(4);
  EXPECT_EQ(read_word(word), 3U);
}

TEST_P(Carried, ALinkedModuleAndItsLiveLinker) {
  const CUdeviceptr word = new_word();
  std::string text = kernels_ptx();
  CUlinkState linker = nullptr;
  void* image = nullptr;
  size_t size = 0;
  Gpu earlier = *gpu;
  Gpu later = *gpu;
  EXPECT_OK(cuLinkCreate(0, nullptr, nullptr, &linker));
  EXPECT_OK(
      cuLinkAddData(linker, CU_JIT_INPUT_PTX, text.data(), text.size() + 1, "kernels", 0, nullptr, nullptr));
  EXPECT_OK(cuLinkComplete(linker, &image, &size));
  EXPECT_OK(cuModuleLoadData(&earlier.module, image));
  disturb();
  // The image is the linker's until that is destroyed, whichever instance made it.
  EXPECT_OK(cuModuleLoadData(&later.module, image));
  EXPECT_OK(cuLinkDestroy(linker));
  EXPECT_OK(earlier.run("add", nullptr, word, 1U, 1U));
  EXPECT_OK(later.run("add", nullptr, word, 1U, 10U));
  EXPECT_EQ(read_word(word), 11U);
}

TEST_P(Carried, StreamsAndEvents) {
  const CUdeviceptr word = new_word();
  CUstream stream = nullptr;
  CUevent event = new_event(CU_EVENT_DISABLE_TIMING);
  CUstreamAttrValue policy{};
  policy.syncPolicy = CU_SYNC_POLICY_YIELD;
  EXPECT_OK(cuStreamCreateWithPriority(&stream, CU_STREAM_NON_BLOCKING, -1));
  EXPECT_OK(cuStreamSetAttribute(stream, CU_STREAM_ATTRIBUTE_SYNCHRONIZATION_POLICY, &policy));
  EXPECT_OK(gpu->run("add", CU_STREAM_PER_THREAD, word, 1U, 1U));
  EXPECT_OK(cuEventRecord(event, CU_STREAM_PER_THREAD));
  disturb();
  EXPECT_OK(cuEventQuery(event));
  EXPECT_OK(gpu->run("add", CU_STREAM_PER_THREAD, word, 1U, 10U));
  EXPECT_OK(cuEventRecord(event, CU_STREAM_PER_THREAD));
  EXPECT_OK(cuStreamWaitEvent(stream, event, 0));
  EXPECT_OK(gpu->run("add", stream, word, 1U, 100U));
  EXPECT_OK(cuStreamSynchronize(stream));
  EXPECT_EQ(read_word(word), 111U);

  int priority = 0;
  unsigned flags = 0;
  float milliseconds = 0;
  CUcontext context = nullptr;
  CUstreamAttrValue kept{};
  EXPECT_OK(cuStreamGetPriority(stream, &priority));
  EXPECT_OK(cuStreamGetFlags(stream, &flags));
  EXPECT_OK(cuStreamGetCtx(stream, &context));
  EXPECT_OK(cuStreamGetAttribute(stream, CU_STREAM_ATTRIBUTE_SYNCHRONIZATION_POLICY, &kept));
  EXPECT_TRUE(priority == -1 && flags == CU_STREAM_NON_BLOCKING && context == gpu->context);
  EXPECT_EQ(kept.syncPolicy, CU_SYNC_POLICY_YIELD);
  EXPECT_RESULT(cuEventElapsedTime(&milliseconds, event, event), CUDA_ERROR_INVALID_HANDLE);
  EXPECT_OK(cuStreamDestroy(stream));
  EXPECT_OK(cuEventDestroy(event));
}

TEST(Drill, KeepsElapsedTime) {
  set_option("UNSTICK_DRILL", "1");
  const Gpu gpu;
  const CUdeviceptr word = new_word();
  CUevent start = new_event();
  CUevent end = new_event();
  float milliseconds = 0;
  EXPECT_OK(cuEventRecord(start, nullptr));
  EXPECT_OK(gpu.run("add", nullptr, word, 1U, 1U));
  EXPECT_OK(cuEventRecord(end, nullptr));
  EXPECT_OK(cuEventSynchronize(end));
  expect_recoveries(2);
  EXPECT_OK(cuEventElapsedTime(&milliseconds, start, end));
  EXPECT_GT(milliseconds, 0);
}

TEST_P(CarriedOnSim, NewHandlesNeverCollideWithOldOnes) {
  std::vector<std::pair<CUstream, int>> streams;
  std::set<const void*> handles{gpu->context, gpu->module};
  for (int round = 0; round < 4; ++round) {
    for (int priority = -round; priority <= 0; ++priority) {
      CUstream stream = nullptr;
      CUevent gap = new_event();
      EXPECT_OK(cuStreamCreateWithPriority(&stream, 0, priority));
      EXPECT_TRUE(handles.insert(stream).second && handles.insert(new_event()).second);
      EXPECT_OK(cuEventDestroy(gap));
      streams.emplace_back(stream, priority);
    }
    disturb();
  }
  for (const auto& [stream, expected] : streams) {
    int priority = 1;
    EXPECT_OK(cuStreamGetPriority(stream, &priority));
    EXPECT_EQ(priority, expected);
  }
}

/// What the runtime uses to keep its own state with a context.
struct StorageTable {
  CUresult (*put)(CUcontext, void* key, void* value, void (*destructor)(CUcontext, void* key, void* value));
  CUresult (*remove)(CUcontext, void* key);
  CUresult (*get)(void** value, CUcontext, void* key);
};

struct RuntimeTable {
  size_t size;
  void* unused;
  CUresult (*primary)(CUcontext*, CUdevice);
  CUresult (*unknown_to_unstick)();  ///< Only the simulator's may be called.
};

template <class Table>
const Table& export_table(const char* id_bytes) {
  CUuuid id{};
  std::memcpy(id.bytes, id_bytes, sizeof id.bytes);
  const void* table = nullptr;
  EXPECT_OK(cuGetExportTable(&table, &id));
  return *static_cast<const Table*>(table);
}

const RuntimeTable& runtime_table() {
  return export_table<RuntimeTable>("\x6b\xd5\xfb\x6c\x5b\xf4\xe7\x4a\x89\x87\xd9\x39\x12\xfd\x9d\xf9");
}

TEST(PrivateStateOnSim, DeclinesADrillAndAFaultByItsCallersName) {
  const Gpu gpu = gpu_with("UNSTICK_DRILL", "1");
  EXPECT_OK(runtime_table().unknown_to_unstick());
  EXPECT_OK(cuCtxSynchronize());
  EXPECT_FALSE(only("drill").recovered);
  EXPECT_PRED2(mentions, only("drill").reason, "scenarios");
  gpu.fault();
  EXPECT_EQ(last_fault().reason, only("drill").reason);
  expect_stuck(illegal_address);
}

TEST_P(Carried, ContextStorageUntilARealReset) {
  const auto& storage =
      export_table<StorageTable>("\xc6\x93\x33\x6e\x11\x21\xdf\x11\xa8\xc3\x68\xf3\x55\xd8\x95\x93");
  const RuntimeTable& runtime = runtime_table();
  using Calls = std::vector<CUcontext>;
  const auto note_call = [](CUcontext context, void*, void* calls) {
    static_cast<Calls*>(calls)->push_back(context);
  };
  Calls kept;
  Calls removed;
  EXPECT_OK(storage.put(nullptr, &kept, &kept, note_call));
  EXPECT_OK(storage.put(gpu->context, &removed, &removed, note_call));
  EXPECT_OK(storage.remove(gpu->context, &removed));
  disturb();
  void* value = nullptr;
  CUcontext primary = nullptr;
  EXPECT_NE(storage.get(&value, nullptr, &removed), CUDA_SUCCESS);
  EXPECT_OK(storage.get(&value, gpu->context, &kept));
  EXPECT_OK(runtime.primary(&primary, 0));
  EXPECT_TRUE(value == &kept && primary == gpu->context && kept.empty());
  EXPECT_OK(cuDevicePrimaryCtxReset(0));
  EXPECT_EQ(kept, Calls{gpu->context});
}

TEST_P(CarriedOnSim, TwoDevicesAndPeerAccess) {
  const Gpu second(1);
  const CUdeviceptr earlier = new_word(10);
  EXPECT_OK(cuCtxSetCurrent(gpu->context));
  EXPECT_OK(cuCtxEnablePeerAccess(second.context, 0));
  const CUdeviceptr local = new_word();
  disturb();
  EXPECT_OK(cuCtxPushCurrent(second.context));
  CUdeviceptr later = 0;
  EXPECT_OK(cuMemAlloc(&later, 8 << 20));
  EXPECT_OK(second.run("add", nullptr, earlier, 1U, 1U));
  EXPECT_OK(cuCtxSynchronize());
  EXPECT_OK(cuCtxPopCurrent(nullptr));

  EXPECT_RESULT(cuCtxEnablePeerAccess(second.context, 0), CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED);
  EXPECT_OK(gpu->run("add", nullptr, earlier, 1U, 100U));
  EXPECT_OK(gpu->run(poke, nullptr, later, 5U));
  EXPECT_OK(cuMemcpyPeer(local, gpu->context, earlier, second.context, 4));
  EXPECT_EQ(read_word(local), 111U);
  EXPECT_EQ(read_word(later), 5U);
  int device = 0;
  EXPECT_OK(cuPointerGetAttribute(&device, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, earlier));
  EXPECT_EQ(device, 1);

  EXPECT_OK(cuCtxDisablePeerAccess(second.context));
  EXPECT_OK(gpu->run(poke, nullptr, earlier, 1U));
  EXPECT_RESULT(cuCtxSynchronize(), illegal_address);
}

TEST(TwoDevicesOnSim, AFaultOnOneLosesTheOthersUnfinishedWork) {
  const Gpu first(0);
  const CUdeviceptr word = new_word(1);
  Worker owner(first.context);
  const Gpu second(1);
  second.crash();
  owner.run([&] { EXPECT_OK(first.run("add", nullptr, word, 1U, 10U)); });
  EXPECT_RESULT(cuCtxSynchronize(), illegal_address);
  EXPECT_EQ(last_fault().device, 1);
  second.expect_working();
  owner.run([&] {
    EXPECT_RESULT(cuCtxSynchronize(), illegal_address);
    EXPECT_EQ(read_word(word), 1U);
  });
}

TEST(TwoDevicesOnSim, APeerCopyDependsOnItsSourcesLostWork) {
  const Gpu first(0);
  const CUdeviceptr target = new_word();
  const Gpu second(1);
  const CUdeviceptr source = new_word();
  second.crash_now();
  EXPECT_OK(second.run(poke, nullptr, source, 42U));
  EXPECT_OK(cuCtxSetCurrent(first.context));
  EXPECT_OK(cuMemcpyPeer(target, first.context, source, second.context, sizeof(unsigned)));
  unsigned value = 0;
  EXPECT_RESULT(cuMemcpyDtoH(&value, target, sizeof value), illegal_address);
  first.expect_working();
}

template <class Function>
Function* look_up(const char* name, cuuint64_t flags = CU_GET_PROC_ADDRESS_DEFAULT) {
  void* function = nullptr;
  EXPECT_OK(cuGetProcAddress(name, &function, CUDA_VERSION, flags, nullptr));
  return reinterpret_cast<Function*>(function);
}

TEST_P(Carried, FunctionsFromGetProcAddress) {
  constexpr auto per_thread = CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM;
  auto* set = look_up<decltype(cuMemsetD32Async)>("cuMemsetD32Async", per_thread);
  auto* stream_id = look_up<decltype(cuStreamGetId)>("cuStreamGetId", per_thread);
  auto* synchronise = look_up<CUresult(CUcontext)>("cuCtxSynchronize");
  ASSERT_TRUE(set != nullptr && stream_id != nullptr && synchronise != nullptr);
  const CUdeviceptr word = new_word();
  disturb();
  EXPECT_OK(set(word, 8, 1, nullptr));
  EXPECT_OK(synchronise(gpu->context));
  EXPECT_EQ(read_word(word), 8U);
  unsigned long long of_null = 0;
  unsigned long long of_thread = 1;
  EXPECT_OK(stream_id(nullptr, &of_null));
  EXPECT_OK(cuStreamGetId(CU_STREAM_PER_THREAD, &of_thread));
  EXPECT_EQ(of_null, of_thread);
}

TEST(NewerDriverOnSim, AnUnknownCallGoesToTheCurrentInstance) {
  const Gpu gpu(1);
  auto* current_device = look_up<CUresult(CUdevice*)>("cuSimulatedFutureCall");
  ASSERT_NE(current_device, nullptr);
  gpu.fault();
  CUdevice device = 0;
  EXPECT_OK(current_device(&device));
  EXPECT_EQ(device, 1);
}

}  // namespace
}  // namespace scenario
