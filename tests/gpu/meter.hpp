// Counts, from inside a kernel, the pieces in which its launch ran. A slice begins on a GPU that has none of
// the launch's blocks, and since the blocks differ in length, that happens only once in a whole launch.
#pragma once

#include "vectors.hpp"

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
      EXPECT_TRUE(is_sliced ? each.begun > 1 : each.begun == 1)
          << "expected " << (is_sliced ? "several" : "one");
    }
  }

  int launches_;
  Pieces* pieces_;
};
