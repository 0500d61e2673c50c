// Fills a buffer, launches a kernel with a bad pointer, and then tries to go on using the buffer.
// The exit status is 0 if it could.

#include <cuda.h>

#include <array>
#include <cstdio>
#include <cstdlib>

namespace {

// add(unsigned* data, unsigned count, unsigned amount): data[i] += amount, in one block.
constexpr const char* kernel_source = R"(
.version 7.0
.target sm_75
.address_size 64
.visible .entry add(
  .param .u64 data,
  .param .u32 count,
  .param .u32 amount
)
{
  .reg .pred %past_end;
  .reg .u32 %index, %count, %amount;
  .reg .u64 %address;
  ld.param.u64 %address, [data];
  ld.param.u32 %count, [count];
  ld.param.u32 %amount, [amount];
  mov.u32 %index, %tid.x;
  setp.ge.u32 %past_end, %index, %count;
  @%past_end ret;
  cvta.to.global.u64 %address, %address;
  mad.wide.u32 %address, %index, 4, %address;
  red.global.add.u32 [%address], %amount;
  ret;
}
)";

using Values = std::array<unsigned, 4>;

const char* name_of(CUresult result) {
  const char* name = nullptr;
  return cuGetErrorName(result, &name) == CUDA_SUCCESS ? name : "an unknown error";
}

void set_up(CUresult result) {
  if (result == CUDA_SUCCESS) return;
  std::fprintf(stderr, "demo: setting up failed with %s\n", name_of(result));
  std::exit(2);
}

/// Adds `amount` to the values at `data`, and prints them or the error.
bool add_and_show(const char* step, CUfunction add, CUdeviceptr data, unsigned amount, Values& values) {
  auto count = static_cast<unsigned>(values.size());
  std::array<void*, 3> arguments{&data, &count, &amount};
  CUresult result = cuLaunchKernel(add, 1, 1, 1, count, 1, 1, 0, nullptr, arguments.data(), nullptr);
  if (result == CUDA_SUCCESS) result = cuCtxSynchronize();
  if (result == CUDA_SUCCESS) result = cuMemcpyDtoH(values.data(), data, sizeof values);

  if (result == CUDA_SUCCESS) {
    std::printf("%-28s %u %u %u %u\n", step, values[0], values[1], values[2], values[3]);
  } else {
    std::printf("%-28s %s\n", step, name_of(result));
  }
  std::fflush(stdout);
  return result == CUDA_SUCCESS;
}

}  // namespace

int main() {
  CUdevice device = 0;
  CUcontext context = nullptr;
  CUmodule module = nullptr;
  CUfunction add = nullptr;
  CUdeviceptr buffer = 0;
  Values values{1, 2, 3, 4};
  set_up(cuInit(0));
  set_up(cuDeviceGet(&device, 0));
  set_up(cuDevicePrimaryCtxRetain(&context, device));
  set_up(cuCtxSetCurrent(context));
  set_up(cuModuleLoadData(&module, kernel_source));
  set_up(cuModuleGetFunction(&add, module, "add"));
  set_up(cuMemAlloc(&buffer, sizeof values));
  set_up(cuMemcpyHtoD(buffer, values.data(), sizeof values));

  constexpr CUdeviceptr bad_pointer = 0x10000;
  add_and_show("add 10 to 1 2 3 4:", add, buffer, 10, values);
  add_and_show("add through a bad pointer:", add, bad_pointer, 1, values);
  const bool went_on = add_and_show("add 100 to the buffer:", add, buffer, 100, values);

  if (!went_on || values != Values{111, 112, 113, 114}) {
    std::puts("The buffer is lost.");
    return 1;
  }
  std::puts("The program carried on, with its buffer.");
  return 0;
}
