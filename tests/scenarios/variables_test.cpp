// Variables keep their values, and `__device__` ones their addresses. An address that can't be kept declines.

#include "harness.hpp"

namespace scenario {
namespace {

CUdeviceptr global(const Gpu& gpu, const char* name) {
  CUdeviceptr address = 0;
  EXPECT_OK(cuModuleGetGlobal(&address, nullptr, gpu.module, name));
  return address;
}

/// The constant `scale` and the variable `bias`, as a kernel sees them.
std::pair<unsigned, unsigned> settings(const Gpu& gpu) {
  CUdeviceptr seen = 0;
  EXPECT_OK(cuMemAlloc(&seen, 2 * sizeof(unsigned)));
  EXPECT_OK(gpu.run("read_settings", nullptr, seen));
  return {read_word(seen), read_word(seen + sizeof(unsigned))};
}

unsigned count_launch(CUfunction kernel) {
  const CUdeviceptr word = new_word();
  EXPECT_OK(launch(kernel, nullptr, word));
  return read_word(word);
}

CUdeviceptr holding(CUdeviceptr address) {
  CUdeviceptr place = 0;
  EXPECT_OK(cuMemAlloc(&place, sizeof address));
  EXPECT_OK(cuMemcpyHtoD(place, &address, sizeof address));
  EXPECT_OK(cuCtxSynchronize());
  return place;
}

TEST(Variable, KeepsAWriteThatNoWaitCovered) {
  const Gpu gpu;
  EXPECT_OK(gpu.run("count_launch", nullptr, new_word()));
  gpu.fault();
  expect_recoveries(1);
  EXPECT_EQ(count_launch(gpu.kernel("count_launch")), 2U);
}

TEST(Variable, KeepsAGraphsWrite) {
  const Gpu gpu;
  const CUdeviceptr word = new_word();
  CUstream stream = new_stream();
  CUgraphExec executable =
      instantiate(capture(stream, [&] { EXPECT_OK(gpu.run("count_launch", stream, word)); }));
  for (int round = 0; round < 2; ++round) {
    EXPECT_OK(cuGraphLaunch(executable, nullptr));
    gpu.fault();
  }
  expect_recoveries(2);
  EXPECT_EQ(count_launch(gpu.kernel("count_launch")), 3U);
}

TEST(Variable, KeepsItsAddressForPointersInDeviceAndPinnedMemory) {
  const Gpu gpu;
  const CUdeviceptr bias = global(gpu, "bias");
  void* pinned = nullptr;
  EXPECT_OK(cuMemAllocHost(&pinned, sizeof bias));
  *static_cast<CUdeviceptr*>(pinned) = bias;
  unsigned value = 100;
  for (const CUdeviceptr place : {holding(bias), address_of(pinned)}) {
    EXPECT_OK(gpu.run("poke_indirect", nullptr, place, ++value));
    gpu.fault();
    EXPECT_EQ(settings(gpu).second, value);
    EXPECT_OK(gpu.run("poke_indirect", nullptr, place, ++value));
    EXPECT_EQ(settings(gpu).second, value);
  }
  expect_recoveries(2);
  EXPECT_EQ(global(gpu, "bias"), bias);
}

TEST(PlainVariable, CannotBeFreedOrOverrunByACopy) {
  const Gpu gpu;
  const CUdeviceptr bias = global(gpu, "bias");
  const std::array<unsigned, 2> two{};
  EXPECT_RESULT(cuMemFree(bias), invalid_value);
  EXPECT_RESULT(cuMemcpyHtoD(bias, two.data(), sizeof two), invalid_value);
  EXPECT_EQ(settings(gpu).second, 7U);
}

TEST(PlainVariable, OfALibraryIsEachContextsOwnAndStartsAgainAfterAReset) {
  const Gpu gpu;
  CUlibrary library = nullptr;
  CUkernel kernel = nullptr;
  EXPECT_OK(cuLibraryLoadData(&library, kernels_ptx().c_str(), nullptr, nullptr, 0, nullptr, nullptr, 0));
  EXPECT_OK(cuLibraryGetKernel(&kernel, library, "count_launch"));
  const auto count = [&] { return count_launch(reinterpret_cast<CUfunction>(kernel)); };
  EXPECT_EQ(count(), 1U);
  EXPECT_EQ(count(), 2U);
  new_context();
  EXPECT_EQ(count(), 1U);
  EXPECT_OK(cuCtxSetCurrent(gpu.context));
  EXPECT_EQ(count(), 3U);
  EXPECT_OK(cuDevicePrimaryCtxReset(0));
  const Gpu again;
  EXPECT_EQ(count(), 1U);
}

TEST(Variable, OfALibrarySurvivesInEachContext) {
  const Gpu gpu;
  CUlibrary library = nullptr;
  CUkernel kernel = nullptr;
  EXPECT_OK(cuLibraryLoadData(&library, kernels_ptx().c_str(), nullptr, nullptr, 0, nullptr, nullptr, 0));
  EXPECT_OK(cuLibraryGetKernel(&kernel, library, "count_launch"));
  const auto count_in = [&](CUcontext context) {
    EXPECT_OK(cuCtxSetCurrent(context));
    return count_launch(reinterpret_cast<CUfunction>(kernel));
  };
  CUcontext other = new_context();
  count_in(other);
  count_in(gpu.context);
  count_in(gpu.context);
  gpu.fault();
  expect_recoveries(1);
  EXPECT_EQ(count_in(gpu.context), 3U);
  EXPECT_EQ(count_in(other), 2U);
}

TEST(ConstantOnSim, KeepsTheWriteOfAKernelOrAGraphThatWasGivenItsAddress) {
  const Gpu gpu;
  const CUdeviceptr scale = global(gpu, "scale");
  CUstream stream = new_stream();
  CUgraphExec executable =
      instantiate(capture(stream, [&] { EXPECT_OK(gpu.run("add", stream, scale, 1U, 10U)); }));
  EXPECT_OK(gpu.run(poke, nullptr, scale, 20U));
  gpu.fault();
  EXPECT_EQ(settings(gpu).first, 20U);
  EXPECT_OK(cuGraphLaunch(executable, nullptr));
  gpu.fault();
  EXPECT_EQ(settings(gpu).first, 30U);
  expect_recoveries(2);
}

TEST(Constant, IsFoundThroughAPointerJustPastItsEnd) {
  const Gpu gpu;
  const CUdeviceptr end = global(gpu, "scale") + sizeof(unsigned);
  const CUdeviceptr word = new_word();
  gpu.fault();
  EXPECT_OK(gpu.run("copy_last", nullptr, word, end));
  EXPECT_EQ(read_word(word), 3U);
}

TEST(PlainVariable, LeavesAKernelsAttributesInForceInEachContext) {
  const Gpu gpu;
  const char* name = "poke_through_shared";
  CUlibrary library = nullptr;
  CUkernel kernel = nullptr;
  CUmodule module = nullptr;
  CUfunction function = nullptr;
  int allowed = 0;
  EXPECT_OK(cuLibraryLoadData(&library, kernels_ptx().c_str(), nullptr, nullptr, 0, nullptr, nullptr, 0));
  EXPECT_OK(cuLibraryGetKernel(&kernel, library, name));
  EXPECT_OK(cuKernelSetAttribute(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 64 << 10, kernel, 0));
  new_context();
  EXPECT_OK(cuLibraryGetModule(&module, library));
  EXPECT_OK(cuModuleGetFunction(&function, module, name));
  EXPECT_OK(cuFuncGetAttribute(&allowed, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, function));
  EXPECT_EQ(allowed, 64 << 10);
}

TEST(Constant, WhoseAddressIsStoredDeclinesADrillAndAFault) {
  const Gpu gpu = gpu_with("UNSTICK_DRILL", "1");
  holding(global(gpu, "scale"));
  EXPECT_FALSE(switches().back().recovered);
  EXPECT_PRED2(mentions, switches().back().reason, "the address of the constant scale");
  EXPECT_EQ(settings(gpu).first, 3U);
  gpu.fault();
  EXPECT_PRED2(mentions, last_fault().reason, "the address of the constant scale");
  expect_stuck(illegal_address);
}

TEST(Constant, WhoseStoredAddressHasBeenFreedOrWrittenOverDeclinesNothing) {
  const Gpu gpu;
  const CUdeviceptr scale = global(gpu, "scale");
  const CUdeviceptr kept = holding(scale);
  EXPECT_OK(cuMemFree(holding(scale)));
  EXPECT_OK(cuMemsetD32(kept, 0, 2));
  gpu.fault();
  expect_recoveries(1);
}

TEST(Constant, WhoseAddressIsStoredIsGivenUpByAllowReset) {
  const Gpu gpu = gpu_with("UNSTICK_ALLOW_RESET", "1");
  holding(global(gpu, "scale"));
  gpu.fault();
  expect_recoveries(1);
  EXPECT_PRED2(mentions, testing::PrintToString(last_fault().reset), "the constant scale");
}

}  // namespace
}  // namespace scenario
