// The kernels of faults.cu. Each is correct for good input, and no name is part of another.

#pragma once

#undef NDEBUG
#include <cassert>

__device__ int thread_number() { return blockIdx.x * blockDim.x + threadIdx.x; }

constexpr int in_range_line = __LINE__ + 2;
__device__ int in_range(int index, int count) {
  assert(index >= 0 && index < count);
  return index;
}

// The innocent kernels. Instances of one template would all have the same short name.
#define PIPELINE_STAGE(name, expression)                         \
  __global__ void name(const float* in, float* out, int count) { \
    const int i = thread_number();                               \
    if (i < count) out[i] = (expression);                        \
  }
PIPELINE_STAGE(apply_gain, 0.9f * in[i])
PIPELINE_STAGE(add_bias, in[i] + 0.1f)
// It shares its assert with a guilty kernel.
PIPELINE_STAGE(mirror_signal, in[in_range(count - 1 - i, count)])
PIPELINE_STAGE(soft_clip, tanhf(in[i]))
PIPELINE_STAGE(smooth_pairs, (in[i] + in[(i + 1) % count]) / 2)
PIPELINE_STAGE(rectify_wave, fabsf(in[i]))
PIPELINE_STAGE(compress_range, log1pf(fabsf(in[i])))
PIPELINE_STAGE(square_values, in[i] * in[i])
PIPELINE_STAGE(delay_samples, in[max(i - 8, 0)])
PIPELINE_STAGE(add_echo, in[i] + in[i / 2] / 4)
PIPELINE_STAGE(hard_limit, fminf(in[i], 1.0f))
PIPELINE_STAGE(invert_phase, -in[i])
PIPELINE_STAGE(modulate_tone, sinf(0.01f * i) * in[i])
PIPELINE_STAGE(quantise_levels, rintf(256 * in[i]) / 256)
PIPELINE_STAGE(gate_noise, fabsf(in[i]) < 0.01f ? 0.0f : in[i])
PIPELINE_STAGE(differentiate, in[i] - in[max(i - 1, 0)])
PIPELINE_STAGE(fade_in, in[i] * i / count)
PIPELINE_STAGE(swap_channels, in[i ^ 1])
PIPELINE_STAGE(take_root, sqrtf(fabsf(in[i])))

/// Keeps a second stream busy, for about a millisecond.
__global__ void iterate_orbits(float* points) {
  float x = points[thread_number()];
  for (int step = 0; step < 200'000; ++step) x = 3.7f * x * (1 - x);
  points[thread_number()] = x;
}

// These go wrong on one bad id. Zero is a good one.

constexpr int look_up_line = __LINE__ + 3;
__global__ void look_up_ids(const int* ids, const float* in, float* out, int count) {
  const int i = thread_number();
  assert(ids[i] < count);
  out[i] = in[ids[i]];
}

__global__ void permute_samples(const int* ids, const float* in, float* out, int count) {
  out[thread_number()] = in[in_range(ids[thread_number()], count)];
}

__global__ void gather_rows(const int* ids, const float* in, float* out, int count) {
  const int i = thread_number();
  if (i < count) out[i] = in[64L * ids[i] + i % 64];
}

__global__ void sum_quads(const int* ids, const float* in, float* out, int count) {
  const int i = thread_number();
  if (i >= count) return;
  const float4 quad = *reinterpret_cast<const float4*>(in + ids[i]);
  out[i] = quad.x + quad.y + quad.z + quad.w;
}

__global__ void weigh_bins(const int* ids, const float* in, float* out, int count) {
  __shared__ float bins[256];
  const int i = thread_number();
  bins[threadIdx.x] = 0;
  __syncthreads();
  if (i < count) bins[ids[i]] = in[i];
  __syncthreads();
  if (i < count) out[i] = bins[threadIdx.x];
}

__global__ void run_opcodes(const int* ids, const float* in, float* out, int count) {
  const int i = thread_number();
  if (i >= count) return;
  if (ids[i] > 1) __trap();
  out[i] = ids[i] == 0 ? in[i] : -in[i];
}

/// The height of a tree whose nodes are numbered down from `node` to the leaf, 0.
__device__ __noinline__ int tree_height(int node, const int* right_children) {
  if (node <= 0) return 0;
  return 1 + max(tree_height(node - 1, right_children), tree_height(right_children[node], right_children));
}

__global__ void measure_trees(const int* ids, const float* in, float* out, int count) {
  const int i = thread_number();
  if (i < count) out[i] = in[i] + tree_height(ids[i] + 2, ids);
}

// These go wrong on a bad argument.

__global__ void blend_frames(const float* first, const float* second, float* out, int count) {
  const int i = thread_number();
  if (i < count) out[i] = (first[i] + second[i]) / 2;
}

/// Writes `count` values, `step` elements apart.
__global__ void write_markers(const float* in, float* out, int first, int step, int count) {
  const int i = thread_number();
  if (i < count) out[first + static_cast<long>(step) * i] = in[i % 256] - 7;
}

/// It is in heap.cu.
__global__ void least_in_scratch(const float* in, float* out, int scratch_count);
