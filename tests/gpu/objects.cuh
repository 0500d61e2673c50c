// Graphs and textures, which are made both to be used and to be in the way of a recovery.
#pragma once

#include "harness.cuh"

__global__ void fetch(cudaTextureObject_t texture, int* result) {
  result[threadIdx.x] = tex1Dfetch<int>(texture, threadIdx.x);
}

inline cudaTextureObject_t texture_of(const cudaResourceDesc& resource) {
  const cudaTextureDesc sampling{};
  cudaTextureObject_t texture = 0;
  OK(cudaCreateTextureObject(&texture, &resource, &sampling, nullptr));
  return texture;
}

inline cudaTextureObject_t texture_of(int* data) {
  cudaResourceDesc resource{};
  resource.resType = cudaResourceTypeLinear;
  resource.res.linear = {data, cudaCreateChannelDesc<int>(), bytes};
  return texture_of(resource);
}

/// A graph that adds 3 to a ramp.
inline cudaGraph_t capture_additions(int* data) {
  cudaStream_t stream;
  cudaGraph_t graph;
  OK(cudaStreamCreate(&stream));
  OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  add<<<1, count, 0, stream>>>(data, 1);
  add<<<1, count, 0, stream>>>(data, 2);
  OK(cudaStreamEndCapture(stream, &graph));
  OK(cudaStreamDestroy(stream));
  return graph;
}
