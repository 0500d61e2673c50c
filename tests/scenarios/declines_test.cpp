// State that can't be carried leaves the error sticky, and the report names it.

#include "harness.hpp"

namespace scenario {
namespace {

using Undo = std::function<CUresult()>;

struct Obstacle {
  const char* name;
  const char* reason;
  Undo (*make)(const Gpu& gpu);
};

Undo graph(const Gpu&) {
  CUgraph made = nullptr;
  EXPECT_OK(cuGraphCreate(&made, 0));
  return [=] { return cuGraphDestroy(made); };
}

Undo capture(const Gpu&) {
  CUstream stream = new_stream();
  EXPECT_OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_RELAXED));
  return [=] {
    CUgraph made = nullptr;
    EXPECT_OK(cuStreamEndCapture(stream, &made));
    return cuGraphDestroy(made);
  };
}

Undo array(const Gpu&) {
  const CUDA_ARRAY_DESCRIPTOR shape{16, 16, CU_AD_FORMAT_FLOAT, 1};
  CUarray made = nullptr;
  EXPECT_OK(cuArrayCreate(&made, &shape));
  return [=] { return cuArrayDestroy(made); };
}

Undo texture(const Gpu&) {
  CUDA_RESOURCE_DESC resource{};
  resource.resType = CU_RESOURCE_TYPE_LINEAR;
  resource.res.linear = {new_word(), CU_AD_FORMAT_FLOAT, 1, sizeof(float)};
  const CUDA_TEXTURE_DESC sampling{};
  CUtexObject made = 0;
  EXPECT_OK(cuTexObjectCreate(&made, &resource, &sampling, nullptr));
  return [=] { return cuTexObjectDestroy(made); };
}

Undo managed(const Gpu&) {
  CUdeviceptr made = 0;
  EXPECT_OK(cuMemAllocManaged(&made, 64, CU_MEM_ATTACH_GLOBAL));
  return [=] { return cuMemFree(made); };
}

Undo stream_ordered(const Gpu&) {
  CUdeviceptr made = 0;
  EXPECT_OK(cuMemAllocAsync(&made, 64, nullptr));
  return [=] { return cuMemFreeAsync(made, nullptr); };
}

Undo pool(const Gpu&) {
  CUmemPoolProps properties{};
  properties.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, 0};
  CUmemoryPool made = nullptr;
  EXPECT_OK(cuMemPoolCreate(&made, &properties));
  return [=] { return cuMemPoolDestroy(made); };
}

Undo virtual_memory(const Gpu&) {
  CUmemAllocationProp properties{};
  properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, 0};
  CUmemGenericAllocationHandle made = 0;
  EXPECT_OK(cuMemCreate(&made, 2 << 20, &properties, 0));
  return [=] { return cuMemRelease(made); };
}

Undo shared_event(const Gpu&) {
  CUevent made = new_event(CU_EVENT_INTERPROCESS | CU_EVENT_DISABLE_TIMING);
  CUipcEventHandle handle{};
  EXPECT_OK(cuIpcGetEventHandle(&handle, made));
  return [=] { return cuEventDestroy(made); };
}

/// Launches a kernel from a module of its own.
Undo launch_from_new_module(Gpu own, const char* kernel) {
  own.load();
  EXPECT_OK(own.run(kernel, nullptr, new_word(), 1U));
  EXPECT_OK(cuCtxSynchronize());
  return [=] { return cuModuleUnload(own.module); };
}

Undo variable(const Gpu& gpu) { return launch_from_new_module(gpu, "count_launch"); }
Undo heap(const Gpu& gpu) { return launch_from_new_module(gpu, "poke_through_heap"); }

const std::array obstacles{
    Obstacle{"graph", "graph", graph},
    Obstacle{"capture", "stream capture", capture},
    Obstacle{"array", "array", array},
    Obstacle{"texture", "texture", texture},
    Obstacle{"managed_on_sim", "managed memory", managed},
    Obstacle{"stream_ordered", "stream-ordered allocation", stream_ordered},
    Obstacle{"pool", "memory pool", pool},
    Obstacle{"virtual_memory", "virtual memory", virtual_memory},
    Obstacle{"shared_event", "IPC", shared_event},
    Obstacle{"variable", "launches_counted", variable},
    Obstacle{"heap", "device heap", heap},
};

using Declines = testing::TestWithParam<Obstacle>;
INSTANTIATE_TEST_SUITE_P(, Declines, testing::ValuesIn(obstacles), ByName());

TEST_P(Declines, ByNameAndAResetStillWorks) {
  const Gpu gpu;
  CUstream stream = new_stream();
  GetParam().make(gpu);
  gpu.crash(stream);
  EXPECT_RESULT(cuStreamSynchronize(stream), illegal_address);
  expect_stuck(illegal_address);
  EXPECT_EQ(report().size(), 1U);
  expect_declined(GetParam().reason);
  EXPECT_OK(cuDevicePrimaryCtxReset(0));
  Gpu().expect_working();
}

TEST(DeclinesOnSim, NothingThatWasDestroyedInTime) {
  const Gpu gpu;
  for (const Obstacle& obstacle : obstacles) {
    // The heap is the context's, and outlives the module that used it.
    if (obstacle.make == heap) continue;
    SCOPED_TRACE(obstacle.name);
    EXPECT_OK(obstacle.make(gpu)());
    EXPECT_OK(cuCtxSynchronize());
    gpu.fault();
    ASSERT_TRUE(last_fault().recovered) << last_fault().reason;
  }
}

TEST(DeclinesOnSim, AHostFunctionOnlyWhileItIsPending) {
  const Gpu gpu;
  int calls = 0;
  const auto count = [](void* counter) { ++*static_cast<int*>(counter); };
  EXPECT_OK(cuLaunchHostFunc(nullptr, count, &calls));
  gpu.fault();
  expect_recoveries(1);
  gpu.crash();
  EXPECT_OK(cuLaunchHostFunc(nullptr, count, &calls));
  expect_stuck(illegal_address);
  expect_declined("host function");
  EXPECT_EQ(calls, 1);
}

TEST(DeclinesOnSim, AVariableThatAKernelWasGivenToWrite) {
  const Gpu gpu;
  CUdeviceptr bias = 0;
  EXPECT_OK(cuModuleGetGlobal(&bias, nullptr, gpu.module, "bias"));
  EXPECT_OK(gpu.run(poke, nullptr, bias, 1U));
  gpu.fault();
  expect_declined("bias");
}

TEST(DeclinesOnSim, DestroyingTheFaultedContextGivesAWorkingGpu) {
  Gpu gpu;
  EXPECT_OK(cuDevicePrimaryCtxRelease(0));
  new_context();
  gpu.load();
  array(gpu);
  gpu.fault();
  expect_declined("array");
  EXPECT_OK(cuCtxDestroy(gpu.context));
  new_context();
  gpu.load();
  gpu.expect_working();
}

TEST(DeclinesOnSim, AfterTheResetFaultsAreRecoveredAgain) {
  const Gpu first;
  array(first);
  first.fault();
  expect_declined("array");
  EXPECT_OK(cuDevicePrimaryCtxReset(0));
  const Gpu second;
  second.fault();
  EXPECT_TRUE(last_fault().recovered) << last_fault().reason;
  second.expect_working();
}

}  // namespace
}  // namespace scenario
