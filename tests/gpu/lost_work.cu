// Who is told about lost work, and when.

#include <chrono>
#include <latch>
#include <thread>

#include "harness.cuh"

__device__ unsigned long long nanoseconds() {
  unsigned long long now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

__global__ void spin(unsigned seconds) {
  const unsigned long long start = nanoseconds();
  while (nanoseconds() - start < seconds * 1'000'000'000ULL) __nanosleep(1000);
}

namespace {

cudaStream_t independent_stream() {
  cudaStream_t stream;
  OK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return stream;
}

void unchecked_launches() {
  int* data = device_ramp(0);
  int* unused = device_ramp(0);
  OK(cudaDeviceSynchronize());

  store_at<<<1, 1>>>(nowhere);
  // The driver takes up to a few hundred milliseconds to notice, so it does so during one of these.
  for (int i = 0; i < 200; ++i) {
    add<<<1, count>>>(data, 1);
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
  OK(cudaGetLastError());
  OK(cudaFree(unused));
  EXPECT_EQ(cudaDeviceSynchronize(), cudaErrorIllegalAddress);
  cudaGetLastError();

  expect_ramp(data, 0);  // Nothing queued behind the fault ran.
  add<<<1, count>>>(data, 5);
  expect_ramp(data, 5);
}

void second_thread() {
  int* data = device_ramp(0);
  const cudaStream_t faulting = independent_stream();
  const cudaStream_t busy = independent_stream();
  const cudaStream_t idle = independent_stream();
  // Loading a kernel on first use may wait for the running ones, so load these now.
  cudaFuncAttributes attributes;
  OK(cudaFuncGetAttributes(&attributes, store_at));
  OK(cudaFuncGetAttributes(&attributes, spin));
  OK(cudaDeviceSynchronize());

  std::latch ready(2);
  std::latch faulted(1);
  std::thread loser([&] {
    spin<<<1, 1, 0, busy>>>(8);
    fill<<<1, count, 0, busy>>>(data, 100);
    OK(cudaGetLastError());
    ready.count_down();
    faulted.wait();
    EXPECT_EQ(cudaStreamSynchronize(busy), cudaErrorIllegalAddress);
    cudaGetLastError();
    fill<<<1, count, 0, busy>>>(data, 200);
    OK(cudaStreamSynchronize(busy));
  });
  std::thread bystander([&] {
    OK(cudaStreamSynchronize(idle));
    ready.count_down();
    faulted.wait();
    OK(cudaStreamSynchronize(idle));
  });

  ready.wait();
  store_at<<<1, 1, 0, faulting>>>(nowhere);
  EXPECT_EQ(cudaStreamSynchronize(faulting), cudaErrorIllegalAddress);
  cudaGetLastError();
  faulted.count_down();
  loser.join();
  bystander.join();
  expect_ramp(data, 200);
}

}  // namespace

int main(int argc, char** argv) {
  return run_case(argc, argv, {{"unchecked_launches", unchecked_launches}, {"second_thread", second_thread}});
}
