#pragma once

#include "common.hpp"

struct View {
  uint3 index, grid;
};

struct Sighting {
  View from_kernel, from_function;
  unsigned visits;
};

struct ClusterSighting {
  View cluster;
  unsigned opposite_place, visits;
};

__global__ void visit(Pieces* pieces, unsigned microseconds, unsigned* visits);
__global__ void record_views(Pieces* pieces, dim3 grid, Sighting* sightings);
__global__ void add_weights(Pieces* pieces);
__global__ void stir_variables();
__global__ void clustered_by_launch(Pieces* pieces, ClusterSighting* seen);
__global__ void clustered_by_source(Pieces* pieces, ClusterSighting* seen);
__global__ void sum_through_shared(Pieces* pieces, unsigned words, unsigned* sums);
__global__ void round_often(Pieces* pieces, float* results);
__global__ void scale_slowly(Pieces* pieces, const unsigned* from, unsigned* to, unsigned factor);
__global__ void scale_at_once(unsigned* data, unsigned length, unsigned factor);
__global__ void store_halfway(Pieces* pieces, unsigned* visits, int* target);
__global__ void assert_in_block(Pieces* pieces, uint3 bad);
__global__ void in_one_wave(Pieces* pieces);
__global__ void in_cooperation(Pieces* pieces);
__global__ void call_through_pointer(Pieces* pieces, unsigned* visits);

/// As the runtime's calls take them. Only the file that defines a variable can name it.
const void* totals_symbol();
const void* weights_symbol();

constexpr int few_held = 4, many_held = 100;

/// The instances of `demanding` and `await_flag`.
Kernel<unsigned*, unsigned> demanding_kernel(int held_count);
Kernel<Pieces*, const volatile int*, int*> awaiting_kernel(bool has_many_waves);
