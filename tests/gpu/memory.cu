// Kinds of memory that outlive a fault.

#include <sys/mman.h>

#include <cstdint>
#include <set>

#include "harness.cuh"

__global__ void gather_last(int* const* buffers, int* values) {
  values[blockIdx.x] = buffers[blockIdx.x][count - 1];
}

namespace {

int* registered_pages() {
  constexpr size_t size = 1 << 16;
  void* pages = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  EXPECT(pages != MAP_FAILED, "could not map %zu bytes", size);
  OK(cudaHostRegister(pages, size, cudaHostRegisterMapped));
  return static_cast<int*>(pages);
}

void pitched() {
  constexpr int rows = 3;
  char* image = nullptr;
  size_t pitch = 0;
  OK(cudaMallocPitch(&image, &pitch, bytes + 4, rows));
  std::printf("pitch %zu\n", pitch);
  const auto row = [&](int y) { return reinterpret_cast<int*>(image + y * pitch); };
  for (int y = 0; y < rows; ++y) fill<<<1, count>>>(row(y), 1000 * y);

  disturb();
  for (int y = 0; y < rows; ++y) add<<<1, count>>>(row(y), 1);
  int packed[rows][count];
  OK(cudaMemcpy2D(packed, bytes, image, pitch, bytes, rows, cudaMemcpyDeviceToHost));
  for (int y = 0; y < rows; ++y) expect_host_ramp(packed[y], 1000 * y + 1);
  OK(cudaFree(image));
}

void host_memory() {
  int* registered = registered_pages();
  int* mapped = nullptr;
  OK(cudaHostAlloc(&mapped, bytes, cudaHostAllocMapped));
  int* on_device[2];
  OK(cudaHostGetDevicePointer(&on_device[0], registered, 0));
  OK(cudaHostGetDevicePointer(&on_device[1], mapped, 0));
  fill<<<1, count>>>(on_device[0], 10);
  fill<<<1, count>>>(on_device[1], 20);

  disturb();
  for (int* each : on_device) add<<<1, count>>>(each, 1);
  OK(cudaDeviceSynchronize());
  expect_host_ramp(registered, 11);
  expect_host_ramp(mapped, 21);
  unsigned flags = 0;
  OK(cudaHostGetFlags(&flags, mapped));
  std::printf("flags %u\n", flags);
  OK(cudaHostUnregister(registered));
  OK(cudaFreeHost(mapped));
}

void small_allocations() {
  constexpr int allocations = 5000;
  constexpr size_t page = 2 << 20;
  std::vector<int*> buffers;
  std::set<uintptr_t> pages;
  for (int i = 0; i < allocations; ++i) {
    buffers.push_back(device_ramp(i));
    const auto address = reinterpret_cast<uintptr_t>(buffers.back());
    EXPECT_EQ(address % 256, 0);
    pages.insert(address / page);
  }
  // Free memory would also count other users of the GPU. The driver alone packs these into 3 pages.
  constexpr size_t most_pages = 2 * (allocations * bytes / page + 1);
  EXPECT(pages.size() <= most_pages, "expected at most %zu pages of 2 MiB, saw %zu", most_pages,
         pages.size());

  disturb();
  int** table = nullptr;
  int* values = nullptr;
  OK(cudaMalloc(&table, allocations * sizeof(int*)));
  OK(cudaMalloc(&values, allocations * sizeof(int)));
  OK(cudaMemcpy(table, buffers.data(), allocations * sizeof(int*), cudaMemcpyHostToDevice));
  gather_last<<<allocations, 1>>>(table, values);
  std::vector<int> last(allocations);
  OK(cudaMemcpy(last.data(), values, allocations * sizeof(int), cudaMemcpyDeviceToHost));
  for (int i = 0; i < allocations; ++i) EXPECT_EQ(last[i], i + count - 1);
  expect_ramp(buffers.back(), allocations - 1);
  for (int* buffer : buffers) OK(cudaFree(buffer));
}

void describe(const char* name, const int* pointer, cudaMemoryType expected) {
  cudaPointerAttributes attributes{};
  OK(cudaPointerGetAttributes(&attributes, pointer));
  const auto relation = [&](void* other) { return other == pointer ? "same" : other ? "other" : "null"; };
  std::printf("%s: type %d, device %d, device pointer %s, host pointer %s\n", name, attributes.type,
              attributes.device, relation(attributes.devicePointer), relation(attributes.hostPointer));
  EXPECT(attributes.type == expected, "%s: expected type %d, saw %d", name, expected, attributes.type);
}

void pointer_attributes() {
  int* small = device_ramp(0);
  int* registered = registered_pages();
  int *large = nullptr, *pinned = nullptr;
  OK(cudaMalloc(&large, 8 << 20));
  OK(cudaMallocHost(&pinned, bytes));
  const std::vector<int> ordinary(count);
  const auto describe_all = [&] {
    describe("small", small, cudaMemoryTypeDevice);
    describe("inside small", small + 7, cudaMemoryTypeDevice);
    describe("inside large", large + (1 << 20), cudaMemoryTypeDevice);
    describe("inside pinned", pinned + 7, cudaMemoryTypeHost);
    describe("inside registered", registered + 7, cudaMemoryTypeHost);
    describe("ordinary", ordinary.data(), cudaMemoryTypeUnregistered);
  };

  describe_all();
  disturb();
  describe_all();
  OK(cudaFree(large));
  describe("freed", large, cudaMemoryTypeUnregistered);
}

}  // namespace

int main(int argc, char** argv) {
  return run_case(argc, argv,
                  {{"pitched", pitched},
                   {"host_memory", host_memory},
                   {"small_allocations", small_allocations},
                   {"pointer_attributes", pointer_attributes}});
}
