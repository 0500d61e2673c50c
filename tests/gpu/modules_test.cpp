// Modules, with their variables and the settings of their kernels, that outlive a fault.

#include <nvrtc.h>

#include <string>

#include "driver.hpp"
#include "kernels/modules.hpp"

namespace {

TEST(Modules, settings) {
  constexpr struct {
    cudaLimit limit;
    size_t value;
  } limits[] = {
      {cudaLimitStackSize, 4096}, {cudaLimitPrintfFifoSize, 16 << 20}, {cudaLimitMallocHeapSize, 32 << 20}};
  constexpr int shared_bytes = 64 << 10;  // More than the 48 KiB that a kernel gets without asking.
  constexpr int offset = (shared_bytes - bytes) / sizeof(int);

  OK(cudaSetDeviceFlags(cudaDeviceScheduleBlockingSync));
  for (const auto& each : limits) OK(cudaDeviceSetLimit(each.limit, each.value));
  OK(cudaFuncSetAttribute(untyped(add_through_shared), cudaFuncAttributeMaxDynamicSharedMemorySize,
                          shared_bytes));
  int* data = device_ramp(0);
  configured(add_through_shared, 1, count, shared_bytes)(data, offset);

  disturb();
  unsigned flags = 0;
  OK(cudaGetDeviceFlags(&flags));
  std::printf("flags %u\n", flags);
  EXPECT_EQ(flags & cudaDeviceScheduleMask, unsigned{cudaDeviceScheduleBlockingSync});
  for (const auto& each : limits) {
    size_t value = 0;
    OK(cudaDeviceGetLimit(&value, each.limit));
    std::printf("limit %d: %zu\n", each.limit, value);
    EXPECT_GE(value, each.value) << "limit " << each.limit;
  }
  configured(add_through_shared, 1, count, shared_bytes)(data, offset);
  expect_ramp(data, 2);
  cudaFuncAttributes attributes{};
  OK(cudaFuncGetAttributes(&attributes, untyped(add_through_shared)));
  EXPECT_EQ(attributes.maxDynamicSharedSizeBytes, shared_bytes);
  configured(recurse, 1, count)(data, 8);  // Overflows the default stack of 1 KiB.
  expect_ramp(data, 8);
}

TEST(Modules, symbols) {
  int* result = device_ramp(0);
  OK(cudaMemcpyToSymbol(constants_symbol(), ramp(1000).data(), bytes));
  OK(cudaMemcpyToSymbol(table_symbol(), ramp(200).data(), bytes));
  configured(combine_variables, 1, count)(result);
  expect_ramp(result, 1240);
  configured(fill, 1, count)(result, 0);

  disturb();
  configured(combine_variables, 1, count)(result);
  expect_ramp(result, 1240);
  std::vector<int> read_back(count);
  OK(cudaMemcpyFromSymbol(read_back.data(), constants_symbol(), bytes));
  expect_host_ramp(read_back.data(), 1000);
  OK(cudaMemcpyToSymbol(table_symbol(), ramp(300).data(), bytes));
  configured(combine_variables, 1, count)(result);
  expect_ramp(result, 1340);
}

TEST(Modules, symbol_address) {
  int* result = device_ramp(0);
  int* address = nullptr;
  OK(cudaGetSymbolAddress(reinterpret_cast<void**>(&address), table_symbol()));
  OK(cudaMemcpy(address, ramp(500).data(), bytes, cudaMemcpyHostToDevice));
  configured(copy_ramp, 1, count)(address, result);
  expect_ramp(result, 500);
  configured(fill, 1, count)(result, 0);

  disturb();
  configured(copy_ramp, 1, count)(address, result);
  expect_ramp(result, 500);
  // The old address and the name must still be the same variable.
  OK(cudaMemcpy(address, ramp(600).data(), bytes, cudaMemcpyHostToDevice));
  configured(combine_variables, 1, count)(result);
  expect_ramp(result, 640);
}

TEST(Modules, written_variables) {
  int* result = device_ramp(0);
  int* address = nullptr;
  OK(cudaGetSymbolAddress(reinterpret_cast<void**>(&address), tally_symbol()));
  configured(advance_variables, 1, count)(result);
  // Written again after a wait, so that a copy from the first wait would be stale.
  expect_ramp(result, 7);
  configured(advance_variables, 1, count)(result);

  disturb();
  configured(advance_variables, 1, count)(result);
  expect_ramp(result, 7 + 8 + 9);
  int value = 0;
  OK(cudaMemcpy(&value, address, sizeof(value), cudaMemcpyDeviceToHost));
  EXPECT_EQ(value, 10);
}

TEST(Modules, large_variable) {
  int* result = device_ramp(0);
  configured(advance_large_variable, 1, count)(result);
  disturb();
  configured(advance_large_variable, 1, count)(result);
  expect_ramp(result, 10);
}

enum class Form { cubin, ptx, relocatable_ptx };

std::string compile(const char* source, Form form) {
  int major = 0, minor = 0;
  OK(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, 0));
  OK(cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, 0));
  const bool cubin = form == Form::cubin;
  const std::string architecture =
      (cubin ? "-arch=sm_" : "-arch=compute_") + std::to_string(10 * major + minor);
  const char* options[] = {architecture.c_str(), form == Form::relocatable_ptx ? "-rdc=true" : "-rdc=false"};
  nvrtcProgram program;
  OK(nvrtcCreateProgram(&program, source, "source.cu", 0, nullptr, nullptr));
  OK(nvrtcCompileProgram(program, 2, options));
  size_t size = 0;
  OK((cubin ? nvrtcGetCUBINSize : nvrtcGetPTXSize)(program, &size));
  std::string image(size, 0);
  OK((cubin ? nvrtcGetCUBIN : nvrtcGetPTX)(program, image.data()));
  OK(nvrtcDestroyProgram(&program));
  return image;
}

/// Launches one kernel through a handle from before the disturbance, and one that is looked up after it.
void use_module(CUmodule module) {
  int* data = device_ramp(0);
  const auto function = [&](const char* name) {
    CUfunction found;
    OK(DRIVER(cuModuleGetFunction)(&found, module, name));
    return found;
  };
  const auto launch = [&](CUfunction kernel) {
    void* arguments[] = {&data};
    OK(DRIVER(cuLaunchKernel)(kernel, 1, 1, 1, count, 1, 1, 0, nullptr, arguments, nullptr));
  };
  const CUfunction add_one = function("add_one");
  launch(add_one);

  disturb();
  launch(add_one);
  launch(function("add_ten"));
  expect_ramp(data, 12);
  OK(DRIVER(cuModuleUnload)(module));
}

const std::string kernels_source = R"(
  __device__ int sum(int a, int b);
  extern "C" __global__ void add_one(int* data) { data[threadIdx.x] = sum(data[threadIdx.x], 1); }
  extern "C" __global__ void add_ten(int* data) { data[threadIdx.x] = sum(data[threadIdx.x], 10); }
)";
const std::string sum_source = "__device__ int sum(int a, int b) { return a + b; }";

template <Form form>
void nvrtc() {
  OK(cudaSetDevice(0));
  std::string image = compile((kernels_source + sum_source).c_str(), form);
  CUmodule module;
  OK(DRIVER(cuModuleLoadData)(&module, image.data()));
  std::fill(image.begin(), image.end(), 0);  // The image is the program's to reuse.
  use_module(module);
}

TEST(Modules, nvrtc_cubin) { nvrtc<Form::cubin>(); }
TEST(Modules, nvrtc_ptx) { nvrtc<Form::ptx>(); }

TEST(Modules, jit_linker) {
  OK(cudaSetDevice(0));
  std::string parts[] = {compile(kernels_source.c_str(), Form::relocatable_ptx),
                         compile(sum_source.c_str(), Form::relocatable_ptx)};
  CUlinkState linker;
  OK(DRIVER(cuLinkCreate)(0, nullptr, nullptr, &linker));
  for (std::string& ptx : parts) {
    OK(DRIVER(cuLinkAddData)(linker, CU_JIT_INPUT_PTX, ptx.data(), ptx.size(), "part", 0, nullptr, nullptr));
  }
  void* image = nullptr;
  size_t size = 0;
  CUmodule module;
  OK(DRIVER(cuLinkComplete)(linker, &image, &size));
  OK(DRIVER(cuModuleLoadData)(&module, image));
  OK(DRIVER(cuLinkDestroy)(linker));  // This frees the image.
  use_module(module);
}

}  // namespace
