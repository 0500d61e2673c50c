#include <surface_indirect_functions.h>  // nvcc includes this unasked, but clang-tidy does not.

#include "arrays.hpp"
#include "fetch.cuh"
#include "ramps.cuh"

__global__ void sample(cudaTextureObject_t texture, Geometry shape, int* result) {
  const int i = threadIdx.x;
  const int x = i % half_side, y = i / half_side % half_side, z = i / half_side / half_side;
  const int row = i / side;
  if (shape == Geometry::line) result[i] = tex1D<int>(texture, i + 0.5F);
  if (shape == Geometry::square) result[i] = tex2D<int>(texture, i % side + 0.5F, row + 0.5F);
  if (shape == Geometry::cube) result[i] = tex3D<int>(texture, x + 0.5F, y + 0.5F, z + 0.5F);
  if (shape == Geometry::layers) result[i] = tex2DLayered<int>(texture, x + 0.5F, y + 0.5F, z);
}

__global__ void sample_level(cudaTextureObject_t texture, int level, float width, int* result) {
  const int x = threadIdx.x % side, y = threadIdx.x / side;
  result[threadIdx.x] = tex2DLod<int>(texture, (x + 0.5F) / width, (y + 0.5F) / width, level);
}

__global__ void sample_rows(cudaTextureObject_t texture, int width, int* result) {
  const int x = threadIdx.x % width, y = threadIdx.x / width;
  result[threadIdx.x] = tex2D<int>(texture, x + 0.5F, y + 0.5F);
}

__global__ void add_on_surface(cudaSurfaceObject_t surface, int amount) {
  const int x = threadIdx.x % side * sizeof(int), y = threadIdx.x / side;
  surf2Dwrite(surf2Dread<int>(surface, x, y) + amount, surface, x, y);
}

__global__ void fetch_stored(const cudaTextureObject_t* texture, int* result) {
  result[threadIdx.x] = tex1Dfetch<int>(*texture, threadIdx.x);
}

__global__ void read_stored(const cudaSurfaceObject_t* surface, int* result) {
  result[threadIdx.x] = surf2Dread<int>(*surface, threadIdx.x % side * sizeof(int), threadIdx.x / side);
}
