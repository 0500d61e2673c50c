// What becomes of the work in streams: who is told that it was lost, host functions, and the times of events.

#include <atomic>
#include <chrono>
#include <cmath>
#include <latch>
#include <thread>

#include "harness.hpp"
#include "kernels/streams.hpp"

namespace {

/// With a spare the program goes on at once, and the faulted context is ended only later.
TEST(Streams, nothing_runs_on) {
  unsigned* pinned = nullptr;
  cudaStream_t busy, other;
  OK(cudaMallocHost(&pinned, sizeof *pinned));
  OK(cudaStreamCreateWithFlags(&busy, cudaStreamNonBlocking));
  OK(cudaStreamCreateWithFlags(&other, cudaStreamNonBlocking));
  configured(insist, 1, 1, 0, other)(true);
  volatile unsigned& counter = *pinned;
  for (const bool fails_itself : {false, true}) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1500));
    configured(insist, 1, 1, 0, other)(true);
    OK(cudaDeviceSynchronize());
    counter = 0;
    configured(keep_counting, 2, 1, 0, busy)(pinned, fails_itself);
    while (counter == 0) std::this_thread::yield();
    if (!fails_itself) configured(insist, 1, 1, 0, other)(false);
    EXPECT_EQ(cudaStreamSynchronize(fails_itself ? busy : other), cudaErrorAssert);
    const unsigned when_told = counter;
    if (!fails_itself) {
      EXPECT_EQ(cudaStreamSynchronize(busy), cudaErrorAssert);
    }
    cudaGetLastError();
    std::this_thread::sleep_for(std::chrono::milliseconds(200));
    const unsigned later = counter;
    EXPECT_EQ(later, when_told);
  }
}

TEST(Streams, unchecked_launches) {
  int* data = device_ramp(0);
  int* unused = device_ramp(0);
  OK(cudaDeviceSynchronize());

  configured(store_at, 1, 1)(nowhere);
  // The driver takes up to a few hundred milliseconds to notice, so it does so during one of these.
  for (int i = 0; i < 200; ++i) {
    configured(add, 1, count)(data, 1);
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
  OK(cudaGetLastError());
  EXPECT_EQ(cudaFree(unused), cudaErrorIllegalAddress);
  EXPECT_EQ(cudaDeviceSynchronize(), cudaErrorIllegalAddress);
  cudaGetLastError();

  expect_ramp(data, 0);  // Nothing queued behind the fault ran.
  configured(add, 1, count)(data, 5);
  expect_ramp(data, 5);
}

TEST(Streams, second_thread) {
  int* data = device_ramp(0);
  const cudaStream_t faulting = independent_stream();
  const cudaStream_t busy = independent_stream();
  const cudaStream_t idle = independent_stream();
  // Loading a kernel on first use may wait for the running ones, so load these now.
  cudaFuncAttributes attributes;
  OK(cudaFuncGetAttributes(&attributes, untyped(store_at)));
  OK(cudaFuncGetAttributes(&attributes, untyped(spin)));
  OK(cudaDeviceSynchronize());

  std::latch ready(2);
  std::latch faulted(1);
  std::thread loser([&] {
    configured(spin, 1, 1, 0, busy)(8000);
    configured(fill, 1, count, 0, busy)(data, 100);
    OK(cudaGetLastError());
    ready.count_down();
    faulted.wait();
    EXPECT_EQ(cudaStreamSynchronize(busy), cudaErrorIllegalAddress);
    cudaGetLastError();
    configured(fill, 1, count, 0, busy)(data, 200);
    OK(cudaStreamSynchronize(busy));
  });
  std::thread bystander([&] {
    OK(cudaStreamSynchronize(idle));
    ready.count_down();
    faulted.wait();
    OK(cudaStreamSynchronize(idle));
  });

  ready.wait();
  configured(store_at, 1, 1, 0, faulting)(nowhere);
  EXPECT_EQ(cudaStreamSynchronize(faulting), cudaErrorIllegalAddress);
  cudaGetLastError();
  faulted.count_down();
  loser.join();
  bystander.join();
  expect_ramp(data, 200);
}

struct HostCalls {
  std::atomic<int> functions = 0;
  std::atomic<int> callbacks = 0;
  std::atomic<cudaError_t> status = cudaErrorUnknown;

  void queue(cudaStream_t stream) {
    const cudaHostFn_t function = [](void* self) { ++static_cast<HostCalls*>(self)->functions; };
    const cudaStreamCallback_t callback = [](cudaStream_t, cudaError_t given, void* self) {
      static_cast<HostCalls*>(self)->status = given;
      ++static_cast<HostCalls*>(self)->callbacks;
    };
    OK(cudaLaunchHostFunc(stream, function, this));
    OK(cudaStreamAddCallback(stream, callback, this, 0));
  }

  void expect(int functions_run, int callbacks_run, cudaError_t last_status) const {
    EXPECT_EQ(functions.load(), functions_run);
    EXPECT_EQ(callbacks.load(), callbacks_run);
    EXPECT_EQ(status.load(), last_status);
  }
};

TEST(Streams, host_functions) {
  const cudaHostFn_t double_first = [](void* data) {
    int* values = static_cast<int*>(data);
    const int first = values[0];
    for (int i = 0; i < count; ++i) values[i] += first;
  };
  int* data = device_ramp(45);
  int* pinned = pinned_ramp(0);
  HostCalls calls;
  cudaStream_t stream;
  OK(cudaStreamCreate(&stream));
  const auto queue_round_trip = [&] {
    OK(cudaMemcpyAsync(pinned, data, bytes, cudaMemcpyDeviceToHost, stream));
    OK(cudaLaunchHostFunc(stream, double_first, pinned));
    calls.queue(stream);
    OK(cudaMemcpyAsync(data, pinned, bytes, cudaMemcpyHostToDevice, stream));
  };

  queue_round_trip();
  disturb();
  calls.expect(1, 1, cudaSuccess);
  queue_round_trip();
  expect_ramp(data, 180);
  calls.expect(2, 2, cudaSuccess);
}

TEST(Streams, host_functions_lost) {
  const cudaStream_t stream = independent_stream();
  static HostCalls lost, later;  // So that a call that wrongly comes late still finds them.
  // The fault must come after they are queued, and to load a kernel waits for the others.
  cudaFuncAttributes loaded;
  OK(cudaFuncGetAttributes(&loaded, untyped(store_at)));
  configured(spin, 1, 1, 0, stream)(200);
  configured(store_at, 1, 1, 0, stream)(nowhere);
  lost.queue(stream);
  EXPECT_EQ(cudaStreamSynchronize(stream), cudaErrorIllegalAddress);
  cudaGetLastError();
  lost.expect(0, 1, cudaErrorIllegalAddress);

  later.queue(stream);
  OK(cudaStreamSynchronize(stream));
  later.expect(1, 1, cudaSuccess);
  // Both the old instance and unstick could call it, so give the slower one its chance.
  std::this_thread::sleep_for(std::chrono::milliseconds(1500));
  lost.expect(0, 1, cudaErrorIllegalAddress);
}

/// Polls, because a drill would follow a wait.
float milliseconds_between(cudaEvent_t start, cudaEvent_t stop) {
  float elapsed = 0;
  cudaError_t status = cudaErrorNotReady;
  while (status == cudaErrorNotReady) status = cudaEventElapsedTime(&elapsed, start, stop);
  OK(status);
  cudaGetLastError();
  return elapsed;
}

TEST(Streams, event_times) {
  int* data = device_ramp(0);
  cudaEvent_t start, stop, later;
  for (cudaEvent_t* event : {&start, &stop, &later}) OK(cudaEventCreate(event));
  OK(cudaEventRecord(start));
  for (int i = 0; i < 100; ++i) configured(add, 1, count)(data, 1);
  OK(cudaEventRecord(stop));
  const float before = milliseconds_between(start, stop);

  disturb();
  OK(cudaEventRecord(later));
  expect_ramp(data, 100);
  const float after = milliseconds_between(start, stop);
  EXPECT_LT(std::abs(after - before), 0.01)
      << "the same two events: " << before << " ms at first, then " << after << " ms";
  const float across = milliseconds_between(start, later);
  EXPECT_GE(across, before);
}

/// As PyTorch's cache of dropout states is: made after CUDA has started, and ended while the process exits.
struct UsedAtExit {
  UsedAtExit() { OK(cudaEventCreate(&event)); }
  UsedAtExit(const UsedAtExit&) = delete;
  UsedAtExit& operator=(const UsedAtExit&) = delete;
  ~UsedAtExit() {
    configured(add, 1, count)(data, 5);
    OK(cudaEventRecord(event));
    expect_ramp(data, 45);
    OK(cudaEventDestroy(event));
    OK(cudaFree(data));
  }

  int* data = device_ramp(40);
  cudaEvent_t event = nullptr;
};

TEST(Streams, static_destructor) {
  OK(cudaFree(nullptr));
  static const UsedAtExit object;
  disturb();
  disturb();
}

}  // namespace
