// Under --deadline: hangs that must be ended wherever the program is waiting, and slow work that must not be.

#include <chrono>
#include <string>
#include <thread>

#include "harness.hpp"
#include "kernels/deadlines.hpp"

namespace {

using namespace std::chrono_literals;

/// All are resident at once, so the launch lasts no longer than one block does.
template <typename... Parameters>
int blocks_to_fill_gpu(Kernel<Parameters...> kernel) {
  int each = 0;
  OK(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&each, kernel, count, 0));
  return each * device_attribute(cudaDevAttrMultiProcessorCount);
}

cudaStream_t blocking_stream() {
  cudaStream_t stream;
  OK(cudaStreamCreate(&stream));
  return stream;
}

/// A kernel that fills the GPU and hangs, and a buffer that must outlive it.
class Hang {
 public:
  explicit Hang(void (*kernel)(volatile unsigned*) = hang_everywhere)
      : kernel_(kernel), blocks_(blocks_to_fill_gpu(kernel)) {
    // The program's own page, so that it can still be read after a reset.
    constexpr size_t page_size = 4096;
    void* page = std::aligned_alloc(page_size, page_size);
    counter_ = static_cast<unsigned*>(page);
    OK(cudaHostRegister(page, page_size, cudaHostRegisterMapped));
    OK(cudaHostGetDevicePointer(&counter_on_device_, page, 0));
  }

  cudaStream_t stream() const { return stream_; }
  int* kept() const { return kept_; }

  /// Returns once the kernel has begun.
  void start() {
    OK(cudaDeviceSynchronize());
    *counter_ = 0;
    configured(kernel_, blocks_, count, 0, stream_)(counter_on_device_);
    OK(cudaGetLastError());
    const auto give_up = std::chrono::steady_clock::now() + 5s;
    while (*counter_ == 0 && std::chrono::steady_clock::now() < give_up) std::this_thread::yield();
    EXPECT_NE(counted(), 0U) << "the kernel of " << blocks_ << " blocks never began, or ran to its end";
  }

  void expect_stopped() const {
    const unsigned when_told = *counter_;
    EXPECT_NE(when_told, 0U) << "the kernel of " << blocks_ << " blocks ran to its end";
    std::this_thread::sleep_for(100ms);
    EXPECT_EQ(counted(), when_told) << "the kernel runs on";
  }

  /// Given the result of the first wait.
  void expect_ended(cudaError_t result) const {
    EXPECT_EQ(result, cudaErrorLaunchTimeout);
    expect_stopped();
    cudaGetLastError();
    expect_ramp(kept_, 7);
    configured(fill, 1, count, 0, stream_)(scratch_, static_cast<int>(*counter_));
    expect_ramp(scratch_, static_cast<int>(*counter_));
  }

  void expect_ended() const { expect_ended(cudaStreamSynchronize(stream_)); }

 private:
  unsigned counted() const { return *counter_; }

  void (*kernel_)(volatile unsigned*);
  int blocks_;
  cudaStream_t stream_ = blocking_stream();
  int* kept_ = device_ramp(7);
  int* scratch_ = device_ramp(0);
  volatile unsigned* counter_ = nullptr;
  unsigned* counter_on_device_ = nullptr;
};

/// The other launches are as long overdue as the guilty one, but have had no place on the GPU.
TEST(Deadlines, full_gpu) {
  const cudaStream_t older = independent_stream();
  Hang hang;
  const cudaStream_t newer = independent_stream();
  int* data = device_ramp(0);
  hang.start();
  for (const cudaStream_t innocent : {older, newer}) configured(fill, 1, count, 0, innocent)(data, 1);
  OK(cudaGetLastError());
  hang.expect_ended();
  for (const cudaStream_t innocent : {older, newer})
    EXPECT_EQ(cudaStreamSynchronize(innocent), cudaErrorLaunchTimeout);
  cudaGetLastError();
}

TEST(Deadlines, barrier) {
  Hang hang(hang_at_barrier);
  hang.start();
  hang.expect_ended();
}

/// Loading a kernel on its first use waits for the running ones.
TEST(Deadlines, in_first_launch) {
  Hang hang;
  hang.start();
  configured(add, 1, count, 0, hang.stream())(hang.kept(), 1);
  OK(cudaGetLastError());
  hang.expect_ended();
}

TEST(Deadlines, in_free) {
  Hang hang;
  int* unused = device_ramp(0);
  hang.start();
  EXPECT_EQ(cudaFree(unused), cudaErrorLaunchTimeout);
  hang.expect_ended();
}

TEST(Deadlines, in_pageable_copy) {
  Hang hang;
  std::vector<int> copy(count);
  hang.start();
  hang.expect_ended(cudaMemcpy(copy.data(), hang.kept(), bytes, cudaMemcpyDeviceToHost));
  hang.start();
  hang.expect_ended(cudaMemcpyAsync(copy.data(), hang.kept(), bytes, cudaMemcpyDeviceToHost, hang.stream()));
}

TEST(Deadlines, in_reset) {
  Hang hang;
  hang.start();
  OK(cudaDeviceReset());
  hang.expect_stopped();
  expect_ramp(device_ramp(3), 3);
}

/// As in plain CUDA, the process just ends, with the watcher at work and nothing to report.
TEST(Deadlines, at_exit) {
  Hang hang;
  hang.start();
  std::exit(0);
}

TEST(Deadlines, no_leak) {
  Hang hang;
  const auto free_after_hangs = [&](int hangs) {
    for (int i = 0; i < hangs; ++i) {
      hang.start();
      hang.expect_ended();
    }
    std::this_thread::sleep_for(1500ms);  // The last instance is retired in the background.
    size_t available = 0, total = 0;
    OK(cudaMemGetInfo(&available, &total));
    return available;
  };
  const size_t after_second = free_after_hangs(2);
  const size_t after_sixth = free_after_hangs(4);
  EXPECT_EQ(after_sixth, after_second) << "other programs on this GPU may have disturbed these free bytes";
}

/// The last kernel waits 2.2 s for its turn.
TEST(Deadlines, crowded_streams) {
  std::vector<cudaStream_t> streams(12);
  std::generate(streams.begin(), streams.end(), independent_stream);
  const int blocks = blocks_to_fill_gpu(spin);
  for (const cudaStream_t stream : streams) configured(spin, blocks, count, 0, stream)(200);
  OK(cudaGetLastError());
  for (const cudaStream_t stream : streams) OK(cudaStreamSynchronize(stream));
}

/// Compiles and runs a kernel of this many steps, none of which the compiler can fold away.
void run_generated_kernel(unsigned steps, unsigned* cell) {
  std::string ptx =
      ".version 7.0\n.target sm_75\n.address_size 64\n.visible .entry scramble(.param .u64 cell) {\n"
      ".reg .b64 %address;\n.reg .b32 %x;\nld.param.u64 %address, [cell];\nld.u32 %x, [%address];\n";
  unsigned expected = *cell = steps;
  for (unsigned step = 0; step < steps; ++step) {
    ptx += "mad.lo.u32 %x, %x, %x, " + std::to_string(step) + ";\n";
    expected = expected * expected + step;
  }
  ptx += "st.u32 [%address], %x;\nret;\n}\n";

  cudaLibrary_t library;
  cudaKernel_t kernel;
  void* arguments[] = {&cell};
  OK(cudaLibraryLoadData(&library, ptx.c_str(), nullptr, nullptr, 0, nullptr, nullptr, 0));
  OK(cudaLibraryGetKernel(&kernel, library, "scramble"));
  OK(cudaLaunchKernel(kernel, 1, 1, arguments, 0, nullptr));
  OK(cudaDeviceSynchronize());
  EXPECT_EQ(*cell, expected);
}

/// For a deadline of 300 ms, and no cache of compiled code. The kernel grows until it is slow enough.
TEST(Deadlines, slow_compile) {
  unsigned* cell = nullptr;
  OK(cudaMallocHost(&cell, sizeof *cell));
  for (unsigned steps = 10'000; steps < 1'000'000; steps *= 2) {
    const auto start = std::chrono::steady_clock::now();
    run_generated_kernel(steps, cell);
    const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
    std::printf("%u steps took %.2f s\n", steps, taken.count());
    if (taken > 600ms) return;
  }
  GTEST_SKIP() << "needs a compile that outlasts the deadline";
}

}  // namespace
