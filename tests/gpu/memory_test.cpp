// Kinds of memory that outlive a fault.

#include <sys/mman.h>
#include <sys/resource.h>

#include <cstdint>
#include <set>

#include "driver.hpp"
#include "kernels/memory.hpp"

namespace {

int* registered_pages() {
  constexpr size_t size = 1 << 16;
  void* pages = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  EXPECT_NE(pages, MAP_FAILED) << "could not map " << size << " bytes";
  OK(cudaHostRegister(pages, size, cudaHostRegisterMapped));
  return static_cast<int*>(pages);
}

TEST(Memory, pitched) {
  constexpr int rows = 3;
  char* image = nullptr;
  size_t pitch = 0;
  OK(cudaMallocPitch(&image, &pitch, bytes + 4, rows));
  std::printf("pitch %zu\n", pitch);
  const auto row = [&](int y) { return reinterpret_cast<int*>(image + y * pitch); };
  for (int y = 0; y < rows; ++y) configured(fill, 1, count)(row(y), 1000 * y);

  disturb();
  for (int y = 0; y < rows; ++y) configured(add, 1, count)(row(y), 1);
  int packed[rows][count];
  OK(cudaMemcpy2D(packed, bytes, image, pitch, bytes, rows, cudaMemcpyDeviceToHost));
  for (int y = 0; y < rows; ++y) expect_host_ramp(packed[y], 1000 * y + 1);
  OK(cudaFree(image));
}

TEST(Memory, host_memory) {
  int* registered = registered_pages();
  int* mapped = nullptr;
  OK(cudaHostAlloc(&mapped, bytes, cudaHostAllocMapped));
  int* on_device[2];
  OK(cudaHostGetDevicePointer(&on_device[0], registered, 0));
  OK(cudaHostGetDevicePointer(&on_device[1], mapped, 0));
  configured(fill, 1, count)(on_device[0], 10);
  configured(fill, 1, count)(on_device[1], 20);

  disturb();
  for (int* each : on_device) configured(add, 1, count)(each, 1);
  OK(cudaDeviceSynchronize());
  expect_host_ramp(registered, 11);
  expect_host_ramp(mapped, 21);
  unsigned flags = 0;
  OK(cudaHostGetFlags(&flags, mapped));
  std::printf("flags %u\n", flags);
  OK(cudaHostUnregister(registered));
  OK(cudaFreeHost(mapped));
}

TEST(Memory, small_allocations) {
  constexpr int allocations = 5000;
  constexpr size_t page = 2 << 20;
  std::vector<int*> buffers;
  std::set<uintptr_t> pages;
  for (int i = 0; i < allocations; ++i) {
    buffers.push_back(device_ramp(i));
    const auto address = reinterpret_cast<uintptr_t>(buffers.back());
    EXPECT_EQ(address % 256, 0U);
    pages.insert(address / page);
  }
  // Free memory would also count other users of the GPU. The driver alone packs these into 3 pages.
  constexpr size_t most_pages = 2 * (allocations * bytes / page + 1);
  EXPECT_LE(pages.size(), most_pages);

  disturb();
  int** table = nullptr;
  int* values = nullptr;
  OK(cudaMalloc(&table, allocations * sizeof(int*)));
  OK(cudaMalloc(&values, allocations * sizeof(int)));
  OK(cudaMemcpy(table, buffers.data(), allocations * sizeof(int*), cudaMemcpyHostToDevice));
  configured(gather_last, allocations, 1)(table, values);
  std::vector<int> last(allocations);
  OK(cudaMemcpy(last.data(), values, allocations * sizeof(int), cudaMemcpyDeviceToHost));
  for (int i = 0; i < allocations; ++i) EXPECT_EQ(last[i], i + count - 1);
  expect_ramp(buffers.back(), allocations - 1);
  for (int* buffer : buffers) OK(cudaFree(buffer));
}

TEST(Memory, few_descriptors) {
  constexpr rlimit descriptors{1024, 1024};
  OK(setrlimit(RLIMIT_NOFILE, &descriptors));
  constexpr int allocations = 100'000;
  std::vector<Buffer> buffers(allocations);
  for (int i = 0; i < allocations; ++i) {
    const size_t size = size_t{256} << (i % 11);  // Up to 256 KiB.
    OK(cudaMalloc(&buffers[i].data, size));
    buffers[i].length = size / sizeof(int);
  }
  Buffer* table = nullptr;
  OK(cudaMalloc(&table, allocations * sizeof(Buffer)));
  OK(cudaMemcpy(table, buffers.data(), allocations * sizeof(Buffer), cudaMemcpyHostToDevice));
  configured(number_buffers, allocations, count)(table);

  disturb();
  int* wrong = device_ramp(0);
  configured(count_misnumbered, allocations, count)(table, wrong);
  expect_ramp(wrong, 0);
  for (const Buffer& buffer : buffers) OK(cudaFree(buffer.data));
}

template <typename Value>
Value attribute_of(cudaMemPool_t pool, cudaMemPoolAttr attribute) {
  Value value{};
  OK(cudaMemPoolGetAttribute(pool, attribute, &value));
  return value;
}

/// `allocate` takes from `pool`, in the order of a stream.
template <typename Allocate>
void use_pool(cudaMemPool_t pool, const Allocate& allocate) {
  constexpr size_t large_size = 8 << 20;
  uint64_t threshold = 64 << 20;
  int opportunistic = 0;
  OK(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &threshold));
  OK(cudaMemPoolSetAttribute(pool, cudaMemPoolReuseAllowOpportunistic, &opportunistic));
  cudaStream_t stream;
  OK(cudaStreamCreate(&stream));
  const auto ending_in_ramp = [&](size_t size, int first) {
    int* data = nullptr;
    OK(allocate(&data, size, stream));
    configured(fill, 1, count, 0, stream)(data + (size - bytes) / sizeof(int), first);
    return data;
  };
  int* small = ending_in_ramp(bytes, 10);
  OK(cudaFreeAsync(ending_in_ramp(bytes, 20), stream));
  int* large = ending_in_ramp(large_size, 30);

  disturb();
  EXPECT_EQ(attribute_of<uint64_t>(pool, cudaMemPoolAttrReleaseThreshold), threshold);
  EXPECT_EQ(attribute_of<int>(pool, cudaMemPoolReuseAllowOpportunistic), 0);
  EXPECT_GE(attribute_of<uint64_t>(pool, cudaMemPoolAttrUsedMemCurrent), large_size + bytes);
  int* later = ending_in_ramp(bytes, 40);
  configured(add, 1, count, 0, stream)(small, 1);
  expect_ramps({{small, 11}, {large + (large_size - bytes) / sizeof(int), 30}, {later, 40}});
  OK(cudaFreeAsync(small, stream));
  OK(cudaFreeAsync(later, stream));
  OK(cudaFreeAsync(large, stream));
  OK(cudaStreamSynchronize(stream));
  EXPECT_EQ(attribute_of<uint64_t>(pool, cudaMemPoolAttrUsedMemCurrent), 0U);
  OK(cudaMemPoolTrimTo(pool, 0));
}

TEST(Memory, default_pool) {
  cudaMemPool_t pool, afterwards;
  OK(cudaDeviceGetDefaultMemPool(&pool, 0));
  use_pool(pool,
           [](int** data, size_t size, cudaStream_t stream) { return cudaMallocAsync(data, size, stream); });
  OK(cudaDeviceGetMemPool(&afterwards, 0));
  EXPECT_EQ(afterwards, pool);
}

TEST(Memory, own_pool) {
  cudaMemPoolProps properties{};
  properties.allocType = cudaMemAllocationTypePinned;
  properties.location = {cudaMemLocationTypeDevice, 0};
  cudaMemPool_t pool;
  OK(cudaMemPoolCreate(&pool, &properties));
  use_pool(pool, [&](int** data, size_t size, cudaStream_t stream) {
    return cudaMallocFromPoolAsync(data, size, pool, stream);
  });
  OK(cudaMemPoolDestroy(pool));
}

TEST(Memory, virtual_memory) {
  OK(cudaSetDevice(0));
  CUmemAllocationProp properties{};
  properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, 0};
  const CUmemAccessDesc access{properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  constexpr int pages = 4;
  size_t page = 0;
  CUdeviceptr base = 0;
  OK(DRIVER(cuMemGetAllocationGranularity)(&page, &properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM));
  OK(DRIVER(cuMemAddressReserve)(&base, pages * page, 0, 0, 0));
  const auto at = [&](int index) { return reinterpret_cast<int*>(base + index * page); };
  const auto unmap = [&](int index) { OK(DRIVER(cuMemUnmap)(base + index * page, page)); };
  const auto map = [&](int index, CUmemGenericAllocationHandle handle) {
    OK(DRIVER(cuMemMap)(base + index * page, page, 0, handle, 0));
    OK(DRIVER(cuMemSetAccess)(base + index * page, page, &access, 1));
  };
  const auto map_new = [&](int index) {
    CUmemGenericAllocationHandle handle = 0;
    OK(DRIVER(cuMemCreate)(&handle, page, &properties, 0));
    map(index, handle);
    return handle;
  };

  OK(DRIVER(cuMemRelease)(map_new(0)));  // Only its mapping keeps this one alive.
  const CUmemGenericAllocationHandle mapped = map_new(1);
  const CUmemGenericAllocationHandle unmapped = map_new(2);
  int* straddling = at(1) - count / 2;
  configured(fill, 1, count)(straddling, 10);
  configured(fill, 1, count)(at(2), 20);
  OK(cudaDeviceSynchronize());
  unmap(2);

  disturb();
  unsigned long long flags = 0;
  OK(DRIVER(cuMemGetAccess)(&flags, &access.location, base));
  EXPECT_EQ(flags, CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
  map(3, unmapped);
  const CUmemGenericAllocationHandle later = map_new(2);
  configured(fill, 1, count)(at(2), 30);
  configured(add, 1, count)(straddling, 1);
  expect_ramps({{straddling, 11}, {at(2), 30}, {at(3), 20}});
  for (int index = 0; index < pages; ++index) unmap(index);
  for (const auto handle : {mapped, unmapped, later}) OK(DRIVER(cuMemRelease)(handle));
  OK(DRIVER(cuMemAddressFree)(base, pages * page));
}

void describe(const char* name, const int* pointer, cudaMemoryType expected) {
  cudaPointerAttributes attributes{};
  OK(cudaPointerGetAttributes(&attributes, pointer));
  const auto relation = [&](void* other) { return other == pointer ? "same" : other ? "other" : "null"; };
  std::printf("%s: type %d, device %d, device pointer %s, host pointer %s\n", name, attributes.type,
              attributes.device, relation(attributes.devicePointer), relation(attributes.hostPointer));
  EXPECT_EQ(attributes.type, expected) << name;
}

TEST(Memory, pointer_attributes) {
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
