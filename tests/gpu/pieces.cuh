// Counts, from inside a kernel, the pieces in which its launch ran. A slice begins on a GPU that has none of
// the launch's blocks, and since the blocks differ in length, that happens only once in a whole launch.
#pragma once

#include "clock.cuh"
#include "vectors.cuh"

struct Pieces {
  unsigned running, begun;
};

/// For every thread of a block, which then lasts within a fifth of this time.
__device__ void pass_time(Pieces* pieces, unsigned microseconds = 1000) {
  if (threadIdx.x + threadIdx.y + threadIdx.z == 0) {
    if (atomicAdd(&pieces->running, 1) == 0) atomicAdd(&pieces->begun, 1);
    const unsigned thousandths = 800 + (blockIdx.x * 151 + blockIdx.y * 67 + blockIdx.z * 29) % 401;
    const unsigned long long end = nanoseconds() + 1ULL * microseconds * thousandths;
    while (nanoseconds() < end) __nanosleep(500);
    atomicSub(&pieces->running, 1);
  }
  __syncthreads();
}

/// They are cleared in the legacy stream.
template <typename T>
T* device_zeros(size_t length) {
  T* data = nullptr;
  OK(cudaMalloc(&data, length * sizeof(T)));
  OK(cudaMemsetAsync(data, 0, length * sizeof(T)));
  return data;
}

/// A counter for each of some launches.
class Meter {
 public:
  explicit Meter(int launches = 1) : launches_(launches), pieces_(device_zeros<Pieces>(launches)) {}

  Pieces* operator[](int launch) const { return pieces_ + launch; }

  /// One wait. In a plain run it expects whole launches, which shows that the count can be trusted.
  void expect_sliced(int line = __builtin_LINE()) const {
    expect(std::getenv("SLICING_EXPECTED") != nullptr, line);
  }

  /// One wait.
  void expect_whole(int line = __builtin_LINE()) const { expect(false, line); }

 private:
  void expect(bool is_sliced, int line) const {
    OK(cudaGetLastError());
    for (const Pieces& each : download(pieces_, launches_)) {
      std::fprintf(stderr, "line %d: a launch ran in %u pieces\n", line, each.begun);
      EXPECT(is_sliced ? each.begun > 1 : each.begun == 1, "expected %s", is_sliced ? "several" : "one");
    }
  }

  int launches_;
  Pieces* pieces_;
};
