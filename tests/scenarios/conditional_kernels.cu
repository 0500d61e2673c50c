// Kernels that set a conditional handle. sim/kernels.cpp has a host function for each.

extern "C" {

__global__ void choose(const unsigned* value, cudaGraphConditionalHandle handle) {
  cudaGraphSetConditional(handle, *value);
}

__global__ void count_down(unsigned* left, cudaGraphConditionalHandle handle) {
  cudaGraphSetConditional(handle, --*left);
}

}  // extern "C"
