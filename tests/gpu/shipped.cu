// One short program, built in each of the ways that programs are shipped.

#include <thread>

#include "harness.cuh"

extern "C" int carry_on() {
  int* data = device_ramp(0);
  fault();
  add<<<1, count>>>(data, 1);
  expect_ramp(data, 1);
  std::thread([&] {
    add<<<1, count>>>(data, 1);
    expect_ramp(data, 2);
  }).join();
  OK(cudaFree(data));
  return 0;
}

int main() { return carry_on(); }
