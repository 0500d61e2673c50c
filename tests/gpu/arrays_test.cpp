// Arrays, textures and surfaces that outlive a fault, with their contents and their numbers.

#include "kernels/arrays.hpp"
#include "driver.hpp"
#include "objects.hpp"

namespace {

constexpr cudaExtent square{side, side, 0};
constexpr cudaExtent stack{half_side, half_side, 4};

/// Copies between a ramp in pinned memory and the array's first corner, without a wait.
void copy(cudaArray_t array, cudaExtent extent, int* pinned, cudaMemcpyKind kind) {
  cudaMemcpy3DParms copy{};
  copy.extent = {extent.width, std::max<size_t>(extent.height, 1), std::max<size_t>(extent.depth, 1)};
  copy.kind = kind;
  const bool upload = kind == cudaMemcpyHostToDevice;
  (upload ? copy.dstArray : copy.srcArray) = array;
  (upload ? copy.srcPtr : copy.dstPtr) = {pinned, extent.width * sizeof(int), extent.width,
                                          copy.extent.height};
  OK(cudaMemcpy3DAsync(&copy));
}

int* download(cudaArray_t array, cudaExtent extent) {
  int* pinned = pinned_ramp(0);
  copy(array, extent, pinned, cudaMemcpyDeviceToHost);
  return pinned;
}

cudaArray_t array_ramp(cudaExtent extent, unsigned flags, int first) {
  const cudaChannelFormatDesc format = cudaCreateChannelDesc<int>();
  cudaArray_t array;
  OK(cudaMalloc3DArray(&array, &format, extent, flags));
  copy(array, extent, pinned_ramp(first), cudaMemcpyHostToDevice);
  return array;
}

cudaResourceDesc resource_of(cudaArray_t array) {
  cudaResourceDesc resource{};
  resource.resType = cudaResourceTypeArray;
  resource.res.array.array = array;
  return resource;
}

cudaSurfaceObject_t surface_of(cudaArray_t array) {
  const cudaResourceDesc resource = resource_of(array);
  cudaSurfaceObject_t surface = 0;
  OK(cudaCreateSurfaceObject(&surface, &resource));
  return surface;
}

TEST(Arrays, shapes) {
  struct {
    Geometry shape;
    cudaExtent extent;
    unsigned flags;
    int first;
    cudaArray_t array = nullptr;
    cudaTextureObject_t texture = 0;
  } all[] = {{Geometry::line, {count, 0, 0}, 0, 1000},
             {Geometry::square, square, 0, 2000},
             {Geometry::cube, stack, 0, 3000},
             {Geometry::layers, stack, cudaArrayLayered, 4000}};
  for (auto& each : all) {
    each.array = array_ramp(each.extent, each.flags, each.first);
    each.texture = texture_of(resource_of(each.array));
  }

  disturb();
  std::vector<Ramp> ramps;
  for (const auto& each : all) {
    cudaChannelFormatDesc format{};
    cudaExtent extent{};
    unsigned flags = 0;
    OK(cudaArrayGetInfo(&format, &extent, &flags, each.array));
    std::printf("%zu x %zu x %zu of %d bits, flags %u\n", extent.width, extent.height, extent.depth, format.x,
                flags);
    int* result = device_ramp(0);
    configured(sample, 1, count)(each.texture, each.shape, result);
    ramps.push_back({result, each.first});
    ramps.push_back({download(each.array, each.extent), each.first});
  }
  expect_ramps(ramps);
  for (const auto& each : all) {
    cudaResourceDesc resource{};
    OK(cudaGetTextureObjectResourceDesc(&resource, each.texture));
    EXPECT_EQ(resource.res.array.array, each.array);
    OK(cudaDestroyTextureObject(each.texture));
    OK(cudaFreeArray(each.array));
  }
}

TEST(Arrays, mipmapped) {
  const cudaChannelFormatDesc format = cudaCreateChannelDesc<int>();
  cudaResourceDesc resource{};
  resource.resType = cudaResourceTypeMipmappedArray;
  cudaMipmappedArray_t& pyramid = resource.res.mipmap.mipmap;
  OK(cudaMallocMipmappedArray(&pyramid, &format, {2 * side, 2 * side, 0}, 2));
  cudaArray_t levels[2];
  for (int level = 0; level < 2; ++level) {
    OK(cudaGetMipmappedArrayLevel(&levels[level], pyramid, level));
    copy(levels[level], square, pinned_ramp(1000 * (level + 1)), cudaMemcpyHostToDevice);
  }
  cudaTextureDesc sampling{};
  sampling.normalizedCoords = 1;
  sampling.maxMipmapLevelClamp = 1;
  const cudaTextureObject_t texture = texture_of(resource, sampling);

  disturb();
  int* fine = device_ramp(0);
  int* coarse = device_ramp(0);
  configured(sample_level, 1, count)(texture, 0, 2 * side, fine);
  configured(sample_level, 1, count)(texture, 1, side, coarse);
  OK(cudaGetMipmappedArrayLevel(&levels[0], pyramid, 0));  // The other level's handle is the old one.
  expect_ramps({{fine, 1000},
                {coarse, 2000},
                {download(levels[0], square), 1000},
                {download(levels[1], square), 2000}});
  OK(cudaDestroyTextureObject(texture));
  OK(cudaFreeMipmappedArray(pyramid));
}

TEST(Arrays, linear_textures) {
  constexpr int width = count / 2;
  int* data = device_ramp(50);
  cudaResourceDesc resource{};
  resource.resType = cudaResourceTypePitch2D;
  resource.res.pitch2D = {data, cudaCreateChannelDesc<int>(), width, 2, width * sizeof(int)};
  const cudaTextureObject_t pitched = texture_of(resource);
  const cudaTextureObject_t linear = texture_of(data);

  disturb();
  int* fetched = device_ramp(0);
  int* sampled = device_ramp(0);
  configured(add, 1, count)(data, 1);  // The textures must still be views of the buffer, and not copies.
  configured(fetch, 1, count)(linear, fetched);
  configured(sample_rows, 1, count)(pitched, width, sampled);
  expect_ramps({{fetched, 51}, {sampled, 51}});
  OK(cudaDestroyTextureObject(linear));
  OK(cudaDestroyTextureObject(pitched));
}

TEST(Arrays, surfaces) {
  const cudaArray_t array = array_ramp(square, cudaArraySurfaceLoadStore, 70);
  const cudaSurfaceObject_t surface = surface_of(array);
  const cudaTextureObject_t texture = texture_of(resource_of(array));
  configured(add_on_surface, 1, count)(surface, 1);

  disturb();
  int* result = device_ramp(0);
  configured(add_on_surface, 1, count)(surface, 10);
  configured(sample, 1, count)(texture, Geometry::square, result);
  expect_ramps({{result, 81}, {download(array, square), 81}});
  OK(cudaDestroySurfaceObject(surface));
  OK(cudaDestroyTextureObject(texture));
  OK(cudaFreeArray(array));
}

/// Kernels find the numbers in device memory, where nothing could translate them.
TEST(Arrays, object_numbers) {
  constexpr int made = 6;
  struct Objects {
    cudaTextureObject_t texture;
    cudaSurfaceObject_t surface;
  } objects[made];
  int firsts[made];
  Objects* stored = nullptr;
  OK(cudaMalloc(&stored, sizeof(objects)));
  const auto make = [&](int i, int first) {
    firsts[i] = first;
    objects[i] = {texture_of(device_ramp(first)),
                  surface_of(array_ramp(square, cudaArraySurfaceLoadStore, -first))};
    OK(cudaMemcpyAsync(stored + i, objects + i, sizeof(Objects), cudaMemcpyHostToDevice));
  };
  const auto destroy = [&](int i) {
    OK(cudaDestroyTextureObject(objects[i].texture));
    OK(cudaDestroySurfaceObject(objects[i].surface));
  };
  constexpr int gaps[] = {0, 2, 3};
  for (int i = 0; i < made; ++i) make(i, 1000 * (i + 1));
  for (const int i : gaps) destroy(i);

  disturb();
  for (const int i : gaps) make(i, 10'000 * (i + 1));  // None may take the number of a live one.
  std::vector<Ramp> ramps;
  for (int i = 0; i < made; ++i) {
    int* fetched = device_ramp(0);
    int* read = device_ramp(0);
    configured(fetch_stored, 1, count)(&stored[i].texture, fetched);
    configured(read_stored, 1, count)(&stored[i].surface, read);
    ramps.push_back({fetched, firsts[i]});
    ramps.push_back({read, -firsts[i]});
  }
  expect_ramps(ramps);
  for (int i = 0; i < made; ++i) destroy(i);
}

TEST(Arrays, one_row) {
  cudaArray_t array;
  const cudaChannelFormatDesc format = cudaCreateChannelDesc<int>();
  OK(cudaMallocArray(&array, &format, 2 * count));
  const auto row = reinterpret_cast<CUarray>(array);
  int* first = device_ramp(10);
  int* second = device_ramp(20);
  int* pinned = pinned_ramp(30);
  const auto address = reinterpret_cast<CUdeviceptr>(first);
  OK(DRIVER(cuMemcpyDtoA)(row, 0, address, bytes));
  OK(DRIVER(cuMemcpyHtoAAsync)(row, bytes, pinned, bytes, nullptr));
  disturb();
  std::printf("an overrun returns %d\n", DRIVER(cuMemcpyAtoD)(address, row, 0, 2 * bytes));
  OK(DRIVER(cuMemcpyAtoD)(address, row, bytes, bytes));
  OK(DRIVER(cuMemcpyAtoHAsync)(pinned, row, 0, bytes, nullptr));
  expect_ramps({{first, 30}, {second, 20}, {pinned, 10}});
}

}  // namespace
