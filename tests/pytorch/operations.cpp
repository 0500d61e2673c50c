// Stands in for PyTorch's CUDA libraries, whose runtime won't start on the simulator. It has the allocator's
// file name, and reports blocks as that does. See simulated_gpu.py.

#include <cuda.h>

#include <cstdint>
#include <span>

#include "board/board.hpp"

#pragma GCC visibility push(default)

// The loader must be able to put another in its place.
extern "C" void report(uint64_t start, int64_t size, size_t allocated, size_t reserved,
                       uint16_t device) asm("_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE");
extern "C" void report(uint64_t, int64_t, size_t, size_t, uint16_t) {}

namespace {
thread_local bool has_reached_driver = false;
}

extern "C" CUresult start_allocator(size_t lag) {
  sim::board::set_lag(lag);
  sim::board::observe_parameters([](std::string_view) { has_reached_driver = true; });
  CUdeviceptr segment = 0;
  return cuMemAlloc_v2(&segment, 1024);
}

/// The allocator does this under its own lock, and is known by its class's name.
extern "C" CUresult poll_events(CUevent event) asm("CachingAllocator_poll_events");
extern "C" CUresult poll_events(CUevent event) { return cuEventQuery(event); }

extern "C" void report_block(uint64_t start, int64_t size) { report(start, size, 0, 0, 1); }

namespace {

void report_all(std::span<const uint64_t> starts_and_sizes) {
  for (size_t i = 0; i < starts_and_sizes.size(); i += 2)
    report_block(starts_and_sizes[i], static_cast<int64_t>(starts_and_sizes[i + 1]));
}

}  // namespace

/// Allocates an operation's results and launches its kernel, as one call from Python. Returns CUDA's error,
/// or -1 if the launch succeeded without reaching the driver.
extern "C" int operate(const uint64_t* starts_and_sizes, size_t count, CUfunction kernel, uint64_t argument,
                       CUstream stream) {
  report_all({starts_and_sizes, count});
  has_reached_driver = false;
  void* arguments = &argument;
  const CUresult result = cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, stream, &arguments, nullptr);
  return result == CUDA_SUCCESS && !has_reached_driver ? -1 : result;
}

#pragma GCC visibility pop
