// The cases of slicing.cu that are for --fit: launches that the driver refuses, and their results.
#pragma once

#include "pieces.cuh"

constexpr int few_held = 4, many_held = 100;

/// No read can move across a barrier, so every held value is live at the second one.
template <int held_count>
__global__ void demanding(unsigned* digests, unsigned words) {
  extern __shared__ unsigned dynamic_words[];
  volatile unsigned* table = dynamic_words;
  const unsigned place = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  for (unsigned i = threadIdx.x; i < words; i += blockDim.x) table[i] = place + i;
  __syncthreads();
  unsigned held[held_count];
#pragma unroll
  for (int i = 0; i < held_count; ++i) held[i] = table[i];
  __syncthreads();
  unsigned digest = gridDim.z;
#pragma unroll
  for (int i = 0; i < held_count; ++i) digest = digest * 31 + (held[i] ^ table[words - 1 - i]);
  atomicAdd(&digests[place], digest);
}

/// Leaves room for what a rewritten kernel adds.
inline unsigned large_shared_bytes() {
  return device_attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin) - 1024;
}

/// Launches twice, since the second launch finds the work of fitting already done.
template <int held_count>
void expect_fitted(dim3 grid, unsigned threads, unsigned shared_bytes = 1024) {
  constexpr unsigned launches = 2;
  const unsigned blocks = grid.x * grid.y * grid.z, words = shared_bytes / sizeof(unsigned);
  auto* digests = device_zeros<unsigned>(blocks);
  for (unsigned i = 0; i < launches; ++i) {
    demanding<held_count><<<grid, threads, shared_bytes>>>(digests, words);
    OK(cudaGetLastError());
  }
  const std::vector<unsigned> seen = download(digests, blocks);
  for (unsigned place = 0; place < blocks; ++place) {
    unsigned digest = grid.z;
    for (int i = 0; i < held_count; ++i) digest = digest * 31 + ((place + i) ^ (place + words - 1 - i));
    const unsigned expected = digest * threads * launches;
    EXPECT(seen[place] == expected, "block %u of %ux%ux%u: expected %u, saw %u", place, grid.x, grid.y,
           grid.z, expected, seen[place]);
  }
}

inline void fit_registers() { expect_fitted<many_held>({5, 3, 2}, 1024); }
inline void fit_shared_memory() { expect_fitted<few_held>({5, 3, 2}, 96, large_shared_bytes()); }
inline void fit_all() { expect_fitted<many_held>({1, 65'601, 1}, 1024, large_shared_bytes()); }

inline void fit_grid() {
  expect_fitted<few_held>({3, 65'536, 2}, 33);
  expect_fitted<few_held>({2, 3, 140'001}, 33);
}
