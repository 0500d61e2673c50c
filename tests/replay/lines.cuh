// Faults whose lines are known: each is on the line that ends with its name. CuPy compiles this file too.

#ifndef LINES_CUH
#define LINES_CUH

#ifndef __CUDACC_RTC__
#include <cassert>
#endif

namespace {

constexpr long long far = 1LL << 36;

__device__ __forceinline__ bool is_chosen() { return blockIdx.x == 5 && threadIdx.x == 37; }

__device__ __forceinline__ void put(volatile int* data, long long index) {
  data[index] = 1;  // inlined
}

__device__ __noinline__ int get(const volatile int* data, long long index) {
  return data[index] + 1;  // called
}

}  // namespace

extern "C" {

__global__ void load(volatile int* data) {
  if (!is_chosen()) return;
  const int value = data[far];  // load
  data[1] = value;
}

__global__ void store(volatile int* data) {
  if (!is_chosen()) return;
  data[1] = 1;
  data[far] = 1;  // store
}

__global__ void misaligned(volatile char* data) {
  if (!is_chosen()) return;
  *reinterpret_cast<volatile int*>(data + 1 + data[0]) = 1;  // misaligned
}

__global__ void shared(volatile int* data) {
  __shared__ volatile int cells[32];
  if (!is_chosen()) return;
  const int index = data[0] + (1 << 20);
  cells[index] = 1;  // shared
  data[1] = cells[0];
}

__global__ void asserted(const int* data) {
  if (!is_chosen()) return;
  assert(data[0] == 1);  // asserted
}

__global__ void inlined(int* data) {
  if (!is_chosen()) return;
  put(data, far);  // inlined here
}

__global__ void called(int* data) {
  if (is_chosen()) data[1] = get(data, far);
}

}  // extern "C"

#endif
