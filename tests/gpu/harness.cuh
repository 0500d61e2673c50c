// Checks and kernels for the test programs. Each program is one translation unit, run as
// `PROGRAM CASE [--fault]`. Its standard output must not depend on whether anything disturbed it.
#pragma once

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <initializer_list>
#include <string_view>
#include <vector>

#define EXPECT_EQ(seen, expected) expect_equal(seen, expected, #seen, __builtin_FILE(), __builtin_LINE())
/// For the runtime, the driver and the libraries, whose success is 0.
#define OK(call) EXPECT_EQ(call, 0)
#define EXPECT(condition, ...) ((condition) ? void() : fail(__FILE__, __LINE__, __VA_ARGS__))

template <typename... Arguments>
[[noreturn]] void fail(const char* file, int line, const char* format, Arguments... arguments) {
  std::fflush(stdout);
  std::fprintf(stderr, "%s:%d: ", file, line);
  std::fprintf(stderr, format, arguments...);
  std::fputc('\n', stderr);
  std::_Exit(1);
}

inline void expect_equal(long long seen, long long expected, const char* what, const char* file, int line) {
  if (seen != expected) fail(file, line, "%s: expected %lld, saw %lld", what, expected, seen);
}

inline void expect_equal(cudaError_t seen, int expected, const char* what, const char* file, int line) {
  if (seen == expected) return;
  fail(file, line, "%s: expected %s, saw %s (%d)", what, cudaGetErrorName(static_cast<cudaError_t>(expected)),
       cudaGetErrorName(seen), static_cast<int>(seen));
}

/// For a case that can show nothing on this GPU.
[[noreturn]] inline void skip(const char* needed) {
  std::printf("skipped: needs %s\n", needed);
  std::exit(77);
}

inline int device_attribute(cudaDeviceAttr attribute) {
  int value = 0;
  OK(cudaDeviceGetAttribute(&value, attribute, 0));
  return value;
}

/// Test data is a ramp, `count` ints that go up by one, which these kernels handle as one block.
constexpr int count = 256;
constexpr size_t bytes = count * sizeof(int);

__global__ void fill(int* data, int first) { data[threadIdx.x] = first + threadIdx.x; }
__global__ void add(int* data, int amount) { data[threadIdx.x] += amount; }
__global__ void copy_ramp(const int* from, int* to) { to[threadIdx.x] = from[threadIdx.x]; }
__global__ void store_at(int* address) { *address = 1; }

/// Unmapped on the host too, so it faults even where the GPU can reach ordinary host memory.
inline int* const nowhere = reinterpret_cast<int*>(0x10000);

inline std::vector<int> ramp(int first) {
  std::vector<int> data(count);
  for (int& each : data) each = first++;
  return data;
}

inline int* device_ramp(int first) {
  int* data = nullptr;
  OK(cudaMalloc(&data, bytes));
  fill<<<1, count>>>(data, first);
  OK(cudaGetLastError());
  return data;
}

inline int* pinned_ramp(int first) {
  int* data = nullptr;
  OK(cudaMallocHost(&data, bytes));
  std::copy_n(ramp(first).begin(), count, data);
  return data;
}

inline cudaStream_t independent_stream() {
  cudaStream_t stream;
  OK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return stream;
}

inline void expect_host_ramp(const int* data, int first, const char* file = __builtin_FILE(),
                             int line = __builtin_LINE()) {
  for (int i = 0; i < count; ++i) {
    if (data[i] != first + i) fail(file, line, "element %d: expected %d, saw %d", i, first + i, data[i]);
  }
  std::printf("line %d: %d to %d\n", line, data[0], data[count - 1]);
}

/// One wait.
inline void expect_ramp(const int* data, int first, const char* file = __builtin_FILE(),
                        int line = __builtin_LINE()) {
  std::vector<int> copy(count);
  expect_equal(cudaGetLastError(), cudaSuccess, "an earlier launch", file, line);
  expect_equal(cudaMemcpy(copy.data(), data, bytes, cudaMemcpyDeviceToHost), cudaSuccess, "reading back",
               file, line);
  expect_host_ramp(copy.data(), first, file, line);
}

struct Ramp {
  const int* data;
  int first;
};

/// One wait for ramps in device or pinned memory, since under drills each wait costs a switch.
inline void expect_ramps(const std::vector<Ramp>& ramps, const char* file = __builtin_FILE(),
                         int line = __builtin_LINE()) {
  int* copies = nullptr;
  OK(cudaMallocHost(&copies, ramps.size() * bytes));
  for (size_t i = 0; i < ramps.size(); ++i) copy_ramp<<<1, count>>>(ramps[i].data, copies + i * count);
  expect_equal(cudaGetLastError(), cudaSuccess, "a launch", file, line);
  expect_equal(cudaDeviceSynchronize(), cudaSuccess, "reading back", file, line);
  for (size_t i = 0; i < ramps.size(); ++i) expect_host_ramp(copies + i * count, ramps[i].first, file, line);
  OK(cudaFreeHost(copies));
}

/// Causes an illegal access behind work that no wait has covered, and takes the error.
inline void fault_at_once() {
  store_at<<<1, 1>>>(nowhere);
  EXPECT_EQ(cudaDeviceSynchronize(), cudaErrorIllegalAddress);
  cudaGetLastError();
}

/// Finishes the work queued so far, then faults.
inline void fault() {
  OK(cudaDeviceSynchronize());
  fault_at_once();
}

inline bool fault_wanted = false;

/// The point that a case's state must survive: a fault with --fault, else a wait for a drill to follow.
inline void disturb() {
  if (fault_wanted) return fault();
  OK(cudaDeviceSynchronize());
}

struct Case {
  std::string_view name;
  void (*run)();
};

inline int run_case(int argc, char** argv, std::initializer_list<Case> cases) {
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  fault_wanted = argc == 3 && std::string_view(argv[2]) == "--fault";
  for (const Case& each : cases) {
    if (argc != (fault_wanted ? 3 : 2) || each.name != argv[1]) continue;
    each.run();
    OK(cudaDeviceSynchronize());
    OK(cudaGetLastError());
    return 0;
  }
  std::fprintf(stderr, "usage: %s CASE [--fault], where CASE is one of:\n", argv[0]);
  for (const Case& each : cases) std::fprintf(stderr, "  %s\n", each.name.data());
  return 2;
}
