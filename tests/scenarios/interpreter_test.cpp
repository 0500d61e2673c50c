// Kernels of which the simulator has no model. On a GPU, the first checks its interpreter.

#include "harness.hpp"

namespace scenario {
namespace {

/// `body` finds the kernel's arguments in %data and %value.
CUfunction kernel_with(const std::string& body) {
  const std::string ptx = R"(
.version 7.0
.target sm_75
.address_size 64
.visible .entry unmodelled(.param .u64 data, .param .u32 value) {
  .reg .pred %p;
  .reg .b32 %value, %r<4>;
  .reg .b64 %data, %rd<2>;
  ld.param.u64 %data, [data];
  ld.param.u32 %value, [value];
)" + body + "\n  ret;\n}\n";
  CUmodule module = nullptr;
  CUfunction function = nullptr;
  EXPECT_OK(cuModuleLoadData(&module, ptx.c_str()));
  EXPECT_OK(cuModuleGetFunction(&function, module, "unmodelled"));
  return function;
}

TEST(PlainPtx, ComputesWithIntegersInEveryThread) {
  const Gpu gpu;
  const auto result_for = [](int value, const std::string& body) {
    CUdeviceptr word = new_word();
    std::array<void*, 2> arguments{&word, &value};
    CUfunction kernel = kernel_with(body + " atom.global.add.u32 %r1, [%data], %r0;");
    EXPECT_OK(cuLaunchKernel(kernel, 1, 2, 1, 3, 1, 1, 0, nullptr, arguments.data(), nullptr));
    return static_cast<int>(read_word(word));
  };
  constexpr int threads = 6;
  EXPECT_EQ(result_for(0, "mov.u32 %r0, %tid.x;"), 2 * (0 + 1 + 2));
  EXPECT_EQ(result_for(0, "mov.u32 %r1, %ctaid.y; mov.u32 %r2, %ntid.x; mad.lo.u32 %r0, %r1, %r2, 10;"),
            3 * 10 + 3 * 13);
  EXPECT_EQ(result_for(-14, "div.s32 %r0, %value, 7;"), threads * -2);
  EXPECT_EQ(result_for(-1, "rem.u32 %r0, %value, 10;"), threads * 5);
  EXPECT_EQ(result_for(-1, "setp.lt.s32 %p, %value, 0; selp.b32 %r0, 1, 2, %p;"), threads * 1);
  EXPECT_EQ(result_for(-1, "setp.lt.u32 %p, %value, 5; selp.b32 %r0, 1, 2, %p;"), threads * 2);
  EXPECT_EQ(
      result_for(1 << 30,
                 "mul.wide.u32 %rd0, %value, 12; div.u64 %rd1, %rd0, 0x100000000; cvt.u32.u64 %r0, %rd1;"),
      threads * 3);
  EXPECT_EQ(result_for(4,
                       "mov.u32 %r0, 0; again: add.u32 %r0, %r0, %value; sub.u32 %value, %value, 1;"
                       "setp.eq.u32 %p, %value, 0; @!%p bra again;"),
            threads * (4 + 3 + 2 + 1));
}

TEST(BarePtxOnSim, WhatItDoesNotKnowIsRefusedAtTheLaunch) {
  const Gpu gpu;
  for (const char* body :
       {"bar.sync 0;", "mov.u32 %r0, %laneid;", "mul.hi.u32 %r0, %value, 2;", "bra absent;",
        "ld.global.v2.u32 {%r0, %r1}, [%data];", "ld.param.u32 %r0, [value+4];"}) {
    SCOPED_TRACE(body);
    EXPECT_RESULT(launch(kernel_with(body), nullptr, new_word(), 1U), CUDA_ERROR_NOT_SUPPORTED);
  }
  gpu.expect_working();
}

TEST(BarePtxOnSim, AnIdleContextsKernelRunsBesideAnothersThatWatchesTheTimer) {
  const Gpu gpu;
  CUfunction watcher =
      kernel_with("again: mov.u64 %rd0, %globaltimer; setp.lt.u64 %p, %rd0, %data; @%p bra again;");
  EXPECT_OK(launch(watcher, nullptr, for_ever, 0U));
  new_context();
  EXPECT_OK(launch(kernel_with("st.global.u32 [%data], %value;"), nullptr, nowhere, 1U));
  EXPECT_RESULT(cuCtxSynchronize(), illegal_address);
  EXPECT_EQ(board::count(board::Live::running_kernel), 1);
}

}  // namespace
}  // namespace scenario
