#pragma once

__global__ void fetch(cudaTextureObject_t texture, int* result) {
  result[threadIdx.x] = tex1Dfetch<int>(texture, threadIdx.x);
}
