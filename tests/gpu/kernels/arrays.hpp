#pragma once

#include "common.hpp"

/// A ramp is a square of this side, or a stack of four squares of half this side.
constexpr int side = 16;
constexpr int half_side = side / 2;

enum class Geometry { line, square, cube, layers };

__global__ void sample(cudaTextureObject_t texture, Geometry shape, int* result);
__global__ void sample_level(cudaTextureObject_t texture, int level, float width, int* result);
__global__ void sample_rows(cudaTextureObject_t texture, int width, int* result);
__global__ void add_on_surface(cudaSurfaceObject_t surface, int amount);
__global__ void fetch_stored(const cudaTextureObject_t* texture, int* result);
__global__ void read_stored(const cudaSurfaceObject_t* surface, int* result);
