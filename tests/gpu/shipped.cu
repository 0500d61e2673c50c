// One short program, built in each of the ways that programs are shipped. nvcc compiles all of it and it
// links nothing but the runtime, as a user's would, so its verdict is its exit status.

#include <pthread.h>  // <thread> would double the time that nvcc takes.

#include <cstdio>
#include <cstdlib>

#include "kernels/ramps.cuh"

namespace {

void check(cudaError_t seen, cudaError_t expected = cudaSuccess, int line = __builtin_LINE()) {
  if (seen == expected) return;
  std::fprintf(stderr, "line %d: expected %s, saw %s\n", line, cudaGetErrorName(expected),
               cudaGetErrorName(seen));
  std::_Exit(1);
}

void add_one(int* data, int first_afterwards) {
  int seen[count] = {};
  add<<<1, count>>>(data, 1);
  check(cudaGetLastError());
  check(cudaMemcpy(seen, data, bytes, cudaMemcpyDeviceToHost));
  for (int i = 0; i < count; ++i) {
    if (seen[i] == first_afterwards + i) continue;
    std::fprintf(stderr, "element %d: expected %d, saw %d\n", i, first_afterwards + i, seen[i]);
    std::_Exit(1);
  }
}

void* add_second(void* data) {
  add_one(static_cast<int*>(data), 2);
  return nullptr;
}

}  // namespace

extern "C" int carry_on() {
  int* data = nullptr;
  check(cudaMalloc(&data, bytes));
  fill<<<1, count>>>(data, 0);
  check(cudaGetLastError());
  check(cudaDeviceSynchronize());

  store_at<<<1, 1>>>(nowhere);
  check(cudaDeviceSynchronize(), cudaErrorIllegalAddress);
  cudaGetLastError();

  add_one(data, 1);
  pthread_t other;
  if (pthread_create(&other, nullptr, add_second, data) != 0 || pthread_join(other, nullptr) != 0) return 1;
  check(cudaFree(data));
  return 0;
}

int main() { return carry_on(); }
