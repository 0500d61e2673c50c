// Settings, function attributes and host-written variables that outlive a fault.

#include "harness.cuh"
#include "stack.cuh"

__constant__ int constants[count];
__device__ int table[count];
__device__ int initialised = 40;

__global__ void combine_variables(int* result) {
  result[threadIdx.x] = constants[0] + table[threadIdx.x] + initialised;
}

__global__ void copy(const int* from, int* to) { to[threadIdx.x] = from[threadIdx.x]; }

__global__ void add_through_shared(int* data, int offset) {
  extern __shared__ volatile int shared[];
  shared[offset + threadIdx.x] = data[threadIdx.x];
  data[threadIdx.x] = shared[offset + threadIdx.x] + 1;
}

namespace {

void settings() {
  constexpr struct {
    cudaLimit limit;
    size_t value;
  } limits[] = {
      {cudaLimitStackSize, 4096}, {cudaLimitPrintfFifoSize, 16 << 20}, {cudaLimitMallocHeapSize, 32 << 20}};
  constexpr int shared_bytes = 64 << 10;  // More than the 48 KiB that a kernel gets without asking.
  constexpr int offset = (shared_bytes - bytes) / sizeof(int);

  OK(cudaSetDeviceFlags(cudaDeviceScheduleBlockingSync));
  for (const auto& each : limits) OK(cudaDeviceSetLimit(each.limit, each.value));
  OK(cudaFuncSetAttribute(add_through_shared, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes));
  int* data = device_ramp(0);
  add_through_shared<<<1, count, shared_bytes>>>(data, offset);

  disturb();
  unsigned flags = 0;
  OK(cudaGetDeviceFlags(&flags));
  std::printf("flags %u\n", flags);
  EXPECT_EQ(flags & cudaDeviceScheduleMask, cudaDeviceScheduleBlockingSync);
  for (const auto& each : limits) {
    size_t value = 0;
    OK(cudaDeviceGetLimit(&value, each.limit));
    std::printf("limit %d: %zu\n", each.limit, value);
    EXPECT(value >= each.value, "limit %d: expected at least %zu, saw %zu", each.limit, each.value, value);
  }
  add_through_shared<<<1, count, shared_bytes>>>(data, offset);
  expect_ramp(data, 2);
  cudaFuncAttributes attributes{};
  OK(cudaFuncGetAttributes(&attributes, add_through_shared));
  EXPECT_EQ(attributes.maxDynamicSharedSizeBytes, shared_bytes);
  recurse<<<1, count>>>(data, 8);  // Overflows the default stack of 1 KiB.
  expect_ramp(data, 8);
}

void symbols() {
  int* result = device_ramp(0);
  OK(cudaMemcpyToSymbol(constants, ramp(1000).data(), bytes));
  OK(cudaMemcpyToSymbol(table, ramp(200).data(), bytes));
  combine_variables<<<1, count>>>(result);
  expect_ramp(result, 1240);
  fill<<<1, count>>>(result, 0);

  disturb();
  combine_variables<<<1, count>>>(result);
  expect_ramp(result, 1240);
  std::vector<int> read_back(count);
  OK(cudaMemcpyFromSymbol(read_back.data(), constants, bytes));
  expect_host_ramp(read_back.data(), 1000);
  OK(cudaMemcpyToSymbol(table, ramp(300).data(), bytes));
  combine_variables<<<1, count>>>(result);
  expect_ramp(result, 1340);
}

void symbol_address() {
  int* result = device_ramp(0);
  int* address = nullptr;
  OK(cudaGetSymbolAddress(reinterpret_cast<void**>(&address), table));
  OK(cudaMemcpy(address, ramp(500).data(), bytes, cudaMemcpyHostToDevice));
  copy<<<1, count>>>(address, result);
  expect_ramp(result, 500);
  fill<<<1, count>>>(result, 0);

  disturb();
  copy<<<1, count>>>(address, result);
  expect_ramp(result, 500);
  // The old address and the name must still be the same variable.
  OK(cudaMemcpy(address, ramp(600).data(), bytes, cudaMemcpyHostToDevice));
  combine_variables<<<1, count>>>(result);
  expect_ramp(result, 640);
}

}  // namespace

int main(int argc, char** argv) {
  return run_case(argc, argv,
                  {{"settings", settings}, {"symbols", symbols}, {"symbol_address", symbol_address}});
}
