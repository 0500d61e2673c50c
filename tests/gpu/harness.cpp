#include "harness.hpp"

testing::AssertionResult is_success(const char* call, cudaError_t result) {
  if (result == cudaSuccess) return testing::AssertionSuccess();
  return testing::AssertionFailure() << call << " returned " << testing::PrintToString(result);
}

testing::AssertionResult is_success(const char* call, long long result) {
  if (result == 0) return testing::AssertionSuccess();
  return testing::AssertionFailure() << call << " returned " << result;
}

void PrintTo(cudaError_t error, std::ostream* out) {  // NOLINT(readability-identifier-naming)
  *out << cudaGetErrorName(error) << " (" << static_cast<int>(error) << ")";
}

int device_attribute(cudaDeviceAttr attribute) {
  int value = 0;
  OK(cudaDeviceGetAttribute(&value, attribute, 0));
  return value;
}

cudaStream_t independent_stream() {
  cudaStream_t stream;
  OK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return stream;
}

std::vector<int> ramp(int first) {
  std::vector<int> data(count);
  for (int& each : data) each = first++;
  return data;
}

int* device_ramp(int first) {
  int* data = nullptr;
  OK(cudaMalloc(&data, bytes));
  configured(fill, 1, count)(data, first);
  OK(cudaGetLastError());
  return data;
}

int* pinned_ramp(int first) {
  int* data = nullptr;
  OK(cudaMallocHost(&data, bytes));
  std::copy_n(ramp(first).begin(), count, data);
  return data;
}

void expect_host_ramp(const int* data, int first, const char* file, int line) {
  const CalledFrom caller(file, line);
  for (int i = 0; i < count; ++i) EXPECT_EQ(data[i], first + i) << "element " << i;
  std::printf("line %d: %d to %d\n", line, data[0], data[count - 1]);
}

void expect_ramp(const int* data, int first, const char* file, int line) {
  const cudaError_t earlier_launch = cudaGetLastError();
  const CalledFrom caller(file, line);
  OK(earlier_launch);
  std::vector<int> copy(count);
  OK(cudaMemcpy(copy.data(), data, bytes, cudaMemcpyDeviceToHost));
  expect_host_ramp(copy.data(), first, file, line);
}

void expect_ramps(const std::vector<Ramp>& ramps, const char* file, int line) {
  const CalledFrom caller(file, line);
  int* copies = nullptr;
  OK(cudaMallocHost(&copies, ramps.size() * bytes));
  for (size_t i = 0; i < ramps.size(); ++i)
    configured(copy_ramp, 1, count)(ramps[i].data, copies + i * count);
  OK(cudaGetLastError());
  OK(cudaDeviceSynchronize());
  for (size_t i = 0; i < ramps.size(); ++i) expect_host_ramp(copies + i * count, ramps[i].first, file, line);
  OK(cudaFreeHost(copies));
}

void fault_at_once() {
  configured(store_at, 1, 1)(nowhere);
  EXPECT_EQ(cudaDeviceSynchronize(), cudaErrorIllegalAddress);
  cudaGetLastError();
}

void fault() {
  OK(cudaDeviceSynchronize());
  fault_at_once();
}

void disturb() {
  if (fault_wanted) return fault();
  OK(cudaDeviceSynchronize());
}
