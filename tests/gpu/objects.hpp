// Graphs and textures, as several programs make them.
#pragma once

#include "harness.hpp"

inline cudaTextureObject_t texture_of(const cudaResourceDesc& resource,
                                      const cudaTextureDesc& sampling = {}) {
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

/// The graph of what `queue` puts in the stream.
template <typename Queue>
cudaGraph_t capture(cudaStream_t stream, const Queue& queue) {
  cudaGraph_t graph;
  OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  queue();
  OK(cudaGetLastError());
  OK(cudaStreamEndCapture(stream, &graph));
  return graph;
}

/// A graph that adds 3 to a ramp.
inline cudaGraph_t capture_additions(int* data) {
  const cudaStream_t stream = independent_stream();
  const cudaGraph_t graph = capture(stream, [&] {
    configured(add, 1, count, 0, stream)(data, 1);
    configured(add, 1, count, 0, stream)(data, 2);
  });
  OK(cudaStreamDestroy(stream));
  return graph;
}

inline cudaGraphExec_t instantiate(cudaGraph_t graph) {
  cudaGraphExec_t executable;
  OK(cudaGraphInstantiate(&executable, graph));
  return executable;
}
