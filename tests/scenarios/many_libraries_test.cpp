// A program with many libraries, as a framework has: a switch loads them side by side.

#include "harness.hpp"

namespace scenario {
namespace {

constexpr unsigned library_count = 12;

/// Each library's kernel adds to a variable of its own, and stores the sum.
class Libraries : public testing::Test {
 protected:
  Libraries() {
    constexpr const char* text = R"(
.version 7.0
.target sm_75
.address_size 64
.visible .global .align 4 .u32 sum;
.visible .const .align 4 .u32 unread = 5;
.visible .entry add_up(.param .u64 result, .param .u32 amount) {
  .reg .b64 %rd<2>;
  .reg .b32 %r<3>;
  ld.param.u64 %rd1, [result];
  ld.param.u32 %r1, [amount];
  ld.global.u32 %r2, [sum];
  add.u32 %r2, %r2, %r1;
  st.global.u32 [sum], %r2;
  st.global.u32 [%rd1], %r2;
  ret;
}
)";
    for (unsigned i = 0; i < library_count; ++i) {
      EXPECT_OK(cuLibraryLoadData(&libraries.at(i), text, nullptr, nullptr, 0, nullptr, nullptr, 0));
      EXPECT_OK(cuLibraryGetKernel(&kernels.at(i), libraries.at(i), "add_up"));
    }
    expect_each_to_go_on();
  }

  void expect_each_to_go_on() {
    ++rounds;
    for (unsigned i = 0; i < library_count; ++i) {
      EXPECT_OK(launch(reinterpret_cast<CUfunction>(kernels.at(i)), nullptr, word, i + 1));
      EXPECT_EQ(read_word(word), rounds * (i + 1));
    }
  }

  const Gpu gpu = gpu_with("UNSTICK_SPARE", "0");
  const CUdeviceptr word = new_word();
  const int64_t objects_before = board::count(board::Live::object);
  std::array<CUlibrary, library_count> libraries{};
  std::array<CUkernel, library_count> kernels{};
  unsigned rounds = 0;
};

using LibrariesOnSim = Libraries;

TEST_F(Libraries, KeepTheirOwnVariablesThroughFaults) {
  for (int faults = 0; faults < 2; ++faults) {
    gpu.fault();
    expect_each_to_go_on();
  }
  expect_recoveries(2);
}

/// As a driver may, to find its compiler.
void need_the_loader_in_each_load() {
  board::hold_next("cuLibraryLoadData", [] {
    need_the_loader_in_each_load();
    usleep(20'000);
    need_loader();
  });
}

TEST_F(Libraries, AreCarriedByASwitchInALibrarysConstructor) {
  board::spare_threads_named("none");
  need_the_loader_in_each_load();
  in_constructor([&] { gpu.fault(); });
  expect_each_to_go_on();
  expect_recoveries(1);
}

TEST_F(LibrariesOnSim, ThatTheSwitchCannotLoadAreLoadedOnFirstUse) {
  board::spare_threads_named("none");
  board::fail_next("cuLibraryLoadData", CUDA_ERROR_OUT_OF_MEMORY, 3);
  gpu.fault();
  EXPECT_FALSE(board::disarm());
  expect_each_to_go_on();
  expect_recoveries(1);
}

TEST_F(LibrariesOnSim, ThatFindNoRoomAtTheHandoverAreLoadedOnFirstUse) {
  board::fail_next("cuLibraryGetGlobal", CUDA_ERROR_OUT_OF_MEMORY);
  gpu.fault();
  EXPECT_FALSE(board::disarm());
  expect_each_to_go_on();
  expect_recoveries(1);
}

TEST_F(LibrariesOnSim, GiveTheirVariablesBackWhenUnloadedJustAfterAFault) {
  const size_t room = free_memory();
  const std::string text = ".version 7.0\n.target sm_75\n.address_size 64\n.visible .global .b8 large[" +
                           std::to_string(room / 3) + "];\n.visible .entry idle()\n{\nret;\n}\n";
  CUlibrary large = nullptr;
  EXPECT_OK(cuLibraryLoadData(&large, text.c_str(), nullptr, nullptr, 0, nullptr, nullptr, 0));
  gpu.fault();
  EXPECT_OK(cuLibraryUnload(large));
  CUdeviceptr memory = 0;
  EXPECT_OK(cuMemAlloc(&memory, room / 8 * 7));
}

TEST_F(LibrariesOnSim, AreNotKeptByTheFirstInstance) {
  CUcontext other = new_context();
  for (CUkernel each : kernels) {
    CUfunction of_copy = nullptr;
    EXPECT_OK(cuKernelGetFunction(&of_copy, each));
  }
  EXPECT_OK(cuCtxPopCurrent(nullptr));
  gpu.fault();
  EXPECT_OK(cuCtxDestroy(other));
  for (CUlibrary each : libraries) EXPECT_OK(cuLibraryUnload(each));
  EXPECT_TRUE(eventually([&] { return board::count(board::Live::object) <= objects_before; }));
}

}  // namespace
}  // namespace scenario
