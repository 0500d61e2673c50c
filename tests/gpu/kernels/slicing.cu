#undef NDEBUG
#include <cassert>

#include "fetch.cuh"
#include "pass_time.cuh"
#include "ramps.cuh"
#include "slicing.hpp"

__global__ void visit(Pieces* pieces, unsigned microseconds, unsigned* visits) {
  pass_time(pieces, microseconds);
  if (threadIdx.x == 0) atomicAdd(&visits[blockIdx.x], 1);
}

__device__ __noinline__ View view_from_function() { return {blockIdx, gridDim}; }

__global__ void record_views(Pieces* pieces, dim3 grid, Sighting* sightings) {
  pass_time(pieces);
  Sighting& own = sightings[(blockIdx.z * grid.y + blockIdx.y) * grid.x + blockIdx.x];
  if (threadIdx.x == 0 && threadIdx.y == 0 && threadIdx.z == 0) {
    own.from_kernel = {blockIdx, gridDim};
    atomicAdd(&own.visits, 1);
  }
  if (threadIdx.x == 7 && threadIdx.y == 3 && threadIdx.z == 7) own.from_function = view_from_function();
}

__device__ unsigned totals[3];
__device__ unsigned bias = 5;
__constant__ unsigned weights[2];

__global__ void add_weights(Pieces* pieces) {
  pass_time(pieces);
  if (threadIdx.x == 0) atomicAdd(&totals[2], weights[1] + bias);
}

__global__ void stir_variables() {
  totals[2] = totals[2] * 3 + weights[0];
  ++bias;
}

/// For clusters of 2x2x1.
__device__ void look_across_cluster([[maybe_unused]] Pieces* pieces,
                                    [[maybe_unused]] ClusterSighting* sightings) {
#if __CUDA_ARCH__ >= 900
  __shared__ unsigned place;
  if (threadIdx.x == 0) place = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  pass_time(pieces);
  __cluster_barrier_arrive();
  __cluster_barrier_wait();
  if (threadIdx.x == 0) {
    const void* opposite = __cluster_map_shared_rank(&place, __clusterRelativeBlockRank() ^ 3);
    sightings[place].cluster = {__clusterIdx(), __clusterGridDimInClusters()};
    sightings[place].opposite_place = *static_cast<const unsigned*>(opposite);
    atomicAdd(&sightings[place].visits, 1);
  }
  __cluster_barrier_arrive();
  __cluster_barrier_wait();
#endif
}

#if __CUDA_ARCH__ >= 900
#define IN_CLUSTERS __cluster_dims__(2, 2, 1)
#else
#define IN_CLUSTERS
#endif

__global__ void clustered_by_launch(Pieces* pieces, ClusterSighting* seen) {
  look_across_cluster(pieces, seen);
}
__global__ void IN_CLUSTERS clustered_by_source(Pieces* pieces, ClusterSighting* seen) {
  look_across_cluster(pieces, seen);
}

__global__ void sum_through_shared(Pieces* pieces, unsigned words, unsigned* sums) {
  extern __shared__ unsigned dynamic_words[];
  for (unsigned i = threadIdx.x; i < words; i += blockDim.x) dynamic_words[i] = view_from_function().index.x;
  pass_time(pieces);
  unsigned sum = 0;
  for (unsigned i = threadIdx.x; i < words; i += blockDim.x) sum += dynamic_words[words - 1 - i];
  atomicAdd(&sums[blockIdx.x], sum + view_from_function().grid.x);
}

/// Chaotic, so that one rounding done differently, such as a fused multiply and add, changes the result.
__global__ void round_often(Pieces* pieces, float* results) {
  pass_time(pieces);
  if (threadIdx.x != 0) return;
  float x = (blockIdx.x + 0.5F) / gridDim.x, y = 0.25F;
  double z = x;
  for (int i = 0; i < 8; ++i) {
    x = 3.9F * x - 3.9F * x * x;
    y = x * y + sqrtf(x) / (1 + y * y) - expf(-x) * 0.3F;
    z = z * z * -1.3 + x * 0.1 + 0.9;
  }
  results[blockIdx.x] = y * x + static_cast<float>(z);
}

/// Two of these with different factors don't commute.
__global__ void scale_slowly(Pieces* pieces, const unsigned* from, unsigned* to, unsigned factor) {
  pass_time(pieces);
  if (threadIdx.x == 0) to[blockIdx.x] = from[blockIdx.x] * factor + 1;
}

__global__ void scale_at_once(unsigned* data, unsigned length, unsigned factor) {
  for (unsigned i = threadIdx.x; i < length; i += blockDim.x) data[i] = data[i] * factor + 1;
}

__global__ void store_halfway(Pieces* pieces, unsigned* visits, int* target) {
  pass_time(pieces);
  if (threadIdx.x != 0) return;
  if (blockIdx.x == gridDim.x / 2) *target = 1;
  atomicAdd(&visits[blockIdx.x], 1);
}

__global__ void assert_in_block(Pieces* pieces, uint3 bad) {
  pass_time(pieces);
  assert(threadIdx.x != 5 || blockIdx.x != bad.x || blockIdx.y != bad.y || blockIdx.z != bad.z);
}

/// Only the first block waits, which leaves room for the kernel that sets the flag. A launch with one block
/// has its own instance, so that each is its kernel's first.
template <bool has_many_waves>
__global__ void await_flag(Pieces* pieces, const volatile int* flag, int* saw_flag) {
  pass_time(pieces, 100);
  if (blockIdx.x != 0 || threadIdx.x != 0) return;
  const unsigned long long give_up = nanoseconds() + 5'000'000'000;
  while (*flag == 0 && nanoseconds() < give_up) __nanosleep(1000);
  *saw_flag = *flag;
}

__global__ void in_one_wave(Pieces* pieces) { pass_time(pieces, 60'000); }
__global__ void in_cooperation(Pieces* pieces) { pass_time(pieces, 60'000); }

__global__ void call_through_pointer(Pieces* pieces, unsigned* visits) {
  View (*volatile function)() = view_from_function;
  pass_time(pieces);
  if (threadIdx.x == 0) atomicAdd(&visits[function().index.x], 1);
}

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

const void* totals_symbol() { return &totals; }
const void* weights_symbol() { return &weights; }

Kernel<unsigned*, unsigned> demanding_kernel(int held_count) {
  return held_count == few_held ? demanding<few_held> : demanding<many_held>;
}

Kernel<Pieces*, const volatile int*, int*> awaiting_kernel(bool has_many_waves) {
  return has_many_waves ? await_flag<true> : await_flag<false>;
}
