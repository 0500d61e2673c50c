// With no fault, answers and error codes are the driver's. These run with unstick and without it.

#include <unistd.h>

#include <set>

#include "harness.hpp"

namespace scenario {
namespace {

struct Plain : testing::Test {
  Gpu gpu;
};

using PlainOnSim = Plain;

template <class T>
T attribute(CUpointer_attribute which, CUdeviceptr address) {
  T value{};
  EXPECT_OK(cuPointerGetAttribute(&value, which, address));
  return value;
}

void expect_range(CUdeviceptr inside, CUdeviceptr base, size_t size) {
  CUdeviceptr found_base = 0;
  size_t found_size = 0;
  EXPECT_OK(cuMemGetAddressRange(&found_base, &found_size, inside));
  EXPECT_EQ(found_base, base);
  EXPECT_EQ(found_size, size);
  EXPECT_EQ(attribute<CUdeviceptr>(CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, inside), base);
  EXPECT_EQ(attribute<size_t>(CU_POINTER_ATTRIBUTE_RANGE_SIZE, inside), size);
}

TEST_F(Plain, DevicePointersAreDescribedExactly) {
  std::set<unsigned long long> ids;
  for (const size_t size : {1, 1000, 1001, (5 << 20) + 3}) {
    CUdeviceptr base = 0;
    EXPECT_OK(cuMemAlloc(&base, size));
    const CUdeviceptr last = base + size - 1;
    EXPECT_EQ(base % 512, 0U);
    expect_range(last, base, size);
    EXPECT_EQ(attribute<CUcontext>(CU_POINTER_ATTRIBUTE_CONTEXT, last), gpu.context);
    EXPECT_EQ(attribute<unsigned>(CU_POINTER_ATTRIBUTE_MEMORY_TYPE, last), CU_MEMORYTYPE_DEVICE);
    EXPECT_EQ(attribute<CUdeviceptr>(CU_POINTER_ATTRIBUTE_DEVICE_POINTER, last), last);
    EXPECT_EQ(attribute<unsigned>(CU_POINTER_ATTRIBUTE_IS_MANAGED, last), 0U);
    EXPECT_TRUE(ids.insert(attribute<unsigned long long>(CU_POINTER_ATTRIBUTE_BUFFER_ID, last)).second);
  }
}

TEST_F(Plain, SyncMemopsIsSetForOneAllocation) {
  const CUdeviceptr changed = new_word();
  const CUdeviceptr neighbour = new_word();
  const unsigned on = 1;
  EXPECT_OK(cuPointerSetAttribute(&on, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, changed));
  EXPECT_EQ(attribute<unsigned>(CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, changed), 1U);
  EXPECT_EQ(attribute<unsigned>(CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, neighbour), 0U);
}

TEST_F(Plain, PinnedPointersAreDescribed) {
  char* pinned = nullptr;
  unsigned flags = 0;
  EXPECT_OK(cuMemAllocHost(reinterpret_cast<void**>(&pinned), 1000));
  const CUdeviceptr inside = address_of(pinned + 10);
  expect_range(inside, address_of(pinned), 1000);
  EXPECT_EQ(attribute<unsigned>(CU_POINTER_ATTRIBUTE_MEMORY_TYPE, inside), CU_MEMORYTYPE_HOST);
  EXPECT_EQ(attribute<void*>(CU_POINTER_ATTRIBUTE_HOST_POINTER, inside), pinned + 10);
  EXPECT_OK(cuMemHostGetFlags(&flags, pinned));
  EXPECT_EQ(flags, unsigned{CU_MEMHOSTALLOC_DEVICEMAP});
  EXPECT_RESULT(cuMemFreeHost(&flags), invalid_value);
  EXPECT_OK(cuMemFreeHost(pinned));
  EXPECT_RESULT(cuMemFreeHost(pinned), invalid_value);
}

TEST_F(Plain, FreedAndUnknownPointersAreNotDescribed) {
  const CUdeviceptr neighbour = new_word(1);
  const CUdeviceptr freed = new_word();
  EXPECT_OK(cuMemFree(freed));
  for (const CUdeviceptr unknown : {freed, address_of(&freed)}) {
    unsigned type = 1;
    int device = 0;
    std::array attributes{CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
    std::array<void*, 2> values{&type, &device};
    CUdeviceptr start = 0;
    EXPECT_RESULT(cuMemGetAddressRange(&start, nullptr, unknown), CUDA_ERROR_NOT_FOUND);
    EXPECT_RESULT(cuPointerGetAttribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, unknown), invalid_value);
    EXPECT_OK(cuPointerGetAttributes(2, attributes.data(), values.data(), unknown));
    EXPECT_TRUE(type == 0 && device == CU_DEVICE_INVALID) << type << ", " << device;
  }
  EXPECT_EQ(read_word(neighbour), 1U);
}

TEST_F(Plain, BadAllocationsAndFreesAreRefused) {
  CUdeviceptr memory = 0;
  size_t pitch = 0;
  EXPECT_RESULT(cuMemAlloc(&memory, 0), invalid_value);
  EXPECT_RESULT(cuMemAlloc(nullptr, 4), invalid_value);
  EXPECT_RESULT(cuMemAlloc(&memory, size_t{1} << 42), CUDA_ERROR_OUT_OF_MEMORY);
  EXPECT_RESULT(cuMemAllocPitch(&memory, &pitch, 100, 2, 3), invalid_value);
  EXPECT_OK(cuMemFree(0));
  EXPECT_OK(cuMemAlloc(&memory, 1024));
  EXPECT_RESULT(cuMemFree(memory + 512), invalid_value);
  EXPECT_OK(cuMemFree(memory));
  EXPECT_RESULT(cuMemFree(memory), invalid_value);
  EXPECT_OK(cuCtxSetCurrent(nullptr));
  EXPECT_RESULT(cuMemAlloc(&memory, 4), CUDA_ERROR_INVALID_CONTEXT);
}

TEST_F(Plain, ACopyOrMemsetThatOverrunsItsAllocationIsRefused) {
  const CUdeviceptr word = new_word(1);
  const CUdeviceptr neighbour = new_word(2);
  std::array<char, 1024> host{};
  EXPECT_RESULT(cuMemcpyHtoD(word, host.data(), host.size()), invalid_value);
  EXPECT_RESULT(cuMemcpyDtoH(host.data(), word, host.size()), invalid_value);
  EXPECT_RESULT(cuMemcpyDtoDAsync(word, neighbour, host.size(), nullptr), invalid_value);
  EXPECT_RESULT(cuMemsetD8(word, 0, host.size()), invalid_value);
  EXPECT_EQ(read_word(word), 1U);
  EXPECT_EQ(read_word(neighbour), 2U);
}

TEST_F(Plain, SmallAllocationsSharePages) {
  size_t free_before = 0;
  size_t free_after = 0;
  size_t total = 0;
  std::set<CUdeviceptr> addresses;
  std::set<CUdeviceptr> pages;
  EXPECT_OK(cuMemGetInfo(&free_before, &total));
  for (int i = 0; i < 5000; ++i) {
    CUdeviceptr address = 0;
    EXPECT_OK(cuMemAlloc(&address, 100));
    addresses.insert(address);
    pages.insert(address >> 21);
  }
  EXPECT_OK(cuMemGetInfo(&free_after, &total));
  EXPECT_EQ(addresses.size(), 5000U);
  EXPECT_LE(pages.size(), 32U);
  // A real GPU's free memory also moves with other processes.
  if (is_simulated()) {
    EXPECT_LE(free_before - free_after, 8U << 20);
  }
}

TEST_F(PlainOnSim, FreedMemoryCanBeAllocatedAgain) {
  CUdeviceptr first = 0;
  CUdeviceptr second = 0;
  EXPECT_OK(cuMemAlloc(&first, 700 << 20));
  EXPECT_RESULT(cuMemAlloc(&second, 800 << 20), CUDA_ERROR_OUT_OF_MEMORY);
  EXPECT_OK(cuMemFree(first));
  EXPECT_OK(cuMemAlloc(&second, 800 << 20));
}

TEST_F(Plain, VirtualMemoryOutlivesItsHandleThroughADescriptor) {
  constexpr size_t range = size_t{64} << 30;
  CUmemAllocationProp properties{};
  properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.requestedHandleTypes = by_descriptor;
  properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, 0};
  const CUmemAccessDesc access{properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  CUdeviceptr base = 0;
  CUmemGenericAllocationHandle handle = 0;
  const auto add_one_and_release = [&] {
    EXPECT_OK(cuMemAddressReserve(&base, range, 0, base, 0));
    EXPECT_OK(cuMemMap(base, page, 0, handle, 0));
    EXPECT_OK(cuMemSetAccess(base, page, &access, 1));
    EXPECT_OK(gpu.run("add", nullptr, base, 1U, 1U));
    const unsigned value = read_word(base);
    EXPECT_EQ(attribute<size_t>(CU_POINTER_ATTRIBUTE_RANGE_SIZE, base), range);
    EXPECT_OK(cuMemUnmap(base, page));
    EXPECT_OK(cuMemRelease(handle));
    EXPECT_OK(cuMemAddressFree(base, range));
    return std::pair(base, value);
  };
  int descriptor = -1;
  EXPECT_OK(cuMemCreate(&handle, page, &properties, 0));
  EXPECT_OK(cuMemExportToShareableHandle(&descriptor, handle, by_descriptor, 0));
  const auto [first_base, first_value] = add_one_and_release();
  EXPECT_OK(
      cuMemImportFromShareableHandle(&handle, reinterpret_cast<void*>(intptr_t{descriptor}), by_descriptor));
  EXPECT_EQ(add_one_and_release(), std::pair(first_base, first_value + 1));
  close(descriptor);
}

TEST_F(Plain, AFreeWaitsForWorkThatUsesTheMemory) {
  CUdeviceptr large = 0;
  const CUdeviceptr result = new_word();
  CUstream stream = new_stream();
  EXPECT_OK(cuMemAlloc(&large, 8 << 20));
  EXPECT_OK(gpu.run("fill", stream, large, 10'000U, 6U));
  EXPECT_OK(cuMemcpyDtoDAsync(result, large, 4, stream));
  EXPECT_OK(cuMemFree(large));
  EXPECT_OK(cuStreamSynchronize(stream));
  EXPECT_EQ(read_word(result), 6U);
}

TEST_F(PlainOnSim, MemoryFreedInAStreamOrKeptForReuseCanBeHadByAPool) {
  size_t size = 0;
  size_t total = 0;
  EXPECT_OK(cuMemGetInfo(&size, &total));
  size = size / 4 * 3;
  CUdeviceptr memory = 0;
  EXPECT_OK(cuMemAlloc(&memory, size / 2));
  EXPECT_OK(cuMemFree(memory));
  EXPECT_OK(cuMemAlloc(&memory, size));
  EXPECT_OK(cuMemFreeAsync(memory, nullptr));
  EXPECT_OK(cuStreamSynchronize(nullptr));
  EXPECT_OK(cuMemAllocAsync(&memory, size, nullptr));
}

TEST_F(Plain, AResetFreesWhatTheContextOwned) {
  const CUdeviceptr word = new_word();
  EXPECT_OK(cuDevicePrimaryCtxReset(0));
  EXPECT_OK(cuDevicePrimaryCtxRetain(&gpu.context, 0));
  EXPECT_OK(cuCtxSetCurrent(gpu.context));
  CUdeviceptr start = 0;
  EXPECT_RESULT(cuMemGetAddressRange(&start, nullptr, word), CUDA_ERROR_NOT_FOUND);
  gpu.load();
  gpu.expect_working();
}

TEST_F(Plain, BadModulesAndLaunchesAreRefused) {
  CUmodule module = nullptr;
  CUfunction function = nullptr;
  CUdeviceptr variable = 0;
  size_t offset = 0;
  EXPECT_RESULT(cuModuleLoadData(&module, "not an image"), CUDA_ERROR_INVALID_IMAGE);
  EXPECT_RESULT(cuModuleGetFunction(&function, gpu.module, "absent"), CUDA_ERROR_NOT_FOUND);
  EXPECT_RESULT(cuModuleGetGlobal(&variable, nullptr, gpu.module, "absent"), CUDA_ERROR_NOT_FOUND);
  EXPECT_RESULT(cuFuncGetParamInfo(gpu.kernel("add"), 3, &offset, nullptr), invalid_value);
  EXPECT_RESULT(cuLaunchKernel(gpu.kernel("give_up"), 1, 1, 1, 2048, 1, 1, 0, nullptr, nullptr, nullptr),
                invalid_value);
  gpu.expect_working();
}

TEST_F(Plain, ArgumentsCanComeInOneBuffer) {
  struct {
    CUdeviceptr data;
    unsigned count, amount;
  } packed{new_word(1), 1, 10};
  size_t size = sizeof packed;
  std::array<void*, 5> extra{CU_LAUNCH_PARAM_BUFFER_POINTER, &packed, CU_LAUNCH_PARAM_BUFFER_SIZE, &size,
                             CU_LAUNCH_PARAM_END};
  EXPECT_OK(cuLaunchKernel(gpu.kernel("add"), 1, 1, 1, 1, 1, 1, 0, nullptr, nullptr, extra.data()));
  EXPECT_EQ(read_word(packed.data), 11U);
}

TEST_F(Plain, ACallbackGetsTheProgramsOwnStream) {
  CUstream stream = new_stream();
  CUstream given = nullptr;
  const auto note = [](CUstream from, CUresult, void* into) { *static_cast<CUstream*>(into) = from; };
  EXPECT_OK(cuStreamAddCallback(stream, note, &given, 0));
  EXPECT_OK(cuStreamSynchronize(stream));
  EXPECT_EQ(given, stream);
}

TEST_F(Plain, AMissingSymbolIsSaidToBeMissing) {
  void* function = &gpu;
  auto status = CU_GET_PROC_ADDRESS_SUCCESS;
  EXPECT_OK(cuGetProcAddress("cuNoSuchCall", &function, CUDA_VERSION, 0, &status));
  EXPECT_EQ(function, nullptr);
  EXPECT_EQ(status, CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND);
}

TEST_F(PlainOnSim, FreeingPinnedMemoryWaitsForAnotherContextsWork) {
  const auto pin = [](unsigned value) {
    void* pinned = nullptr;
    EXPECT_OK(cuMemHostAlloc(&pinned, sizeof value, CU_MEMHOSTALLOC_PORTABLE));
    return &(*static_cast<unsigned*>(pinned) = value);
  };
  // Keeps their page in use, so that the last can take the place of the second.
  pin(0);
  unsigned* source = pin(42);
  const Gpu other(1);
  const CUdeviceptr word = new_word();
  EXPECT_OK(cuMemcpyHtoDAsync(word, source, sizeof *source, nullptr));
  EXPECT_OK(cuMemFreeHost(source));
  EXPECT_OK(cuCtxSetCurrent(gpu.context));
  pin(666);
  EXPECT_OK(cuCtxSetCurrent(other.context));
  EXPECT_EQ(read_word(word), 42U);
}

}  // namespace
}  // namespace scenario
