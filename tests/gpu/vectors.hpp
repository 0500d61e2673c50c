// Operands and results for the libraries.
#pragma once

#include <cmath>

#include "harness.hpp"

/// No wait: a copy from pageable memory is staged before the call returns.
template <typename T>
T* upload(const std::vector<T>& values) {
  T* data = nullptr;
  OK(cudaMalloc(&data, values.size() * sizeof(T)));
  OK(cudaMemcpyAsync(data, values.data(), values.size() * sizeof(T), cudaMemcpyHostToDevice));
  return data;
}

inline float* device_floats(size_t length, float value) { return upload(std::vector<float>(length, value)); }

inline void* workspace(size_t size) {
  void* data = nullptr;
  OK(cudaMalloc(&data, std::max<size_t>(size, 1)));
  return data;
}

/// One wait.
template <typename T>
std::vector<T> download(const T* data, size_t length) {
  std::vector<T> values(length);
  OK(cudaMemcpy(values.data(), data, length * sizeof(T), cudaMemcpyDeviceToHost));
  return values;
}

/// One wait.
inline void expect_all(const float* data, size_t length, float expected, const char* file = __builtin_FILE(),
                       int line = __builtin_LINE()) {
  const std::vector<float> values = download(data, length);
  const CalledFrom caller(file, line);
  for (size_t i = 0; i < length; ++i)
    EXPECT_LT(std::abs(values[i] - expected), 0.001F)
        << "element " << i << " is " << values[i] << ", not " << expected;
  std::printf("line %d: %a to %a\n", line, values.front(), values.back());
}
