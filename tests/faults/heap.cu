// This kernel has a module to itself, so that the other cases of faults.cu load no code that uses the heap.

__global__ void least_in_scratch(const float* in, float* out, int scratch_count) {
  auto* scratch = static_cast<volatile float*>(malloc(scratch_count * sizeof(float)));
  for (int k = 0; k < 4; ++k) scratch[k] = in[4 * threadIdx.x + k];
  __syncthreads();  // Every thread holds its scratch at once.
  out[threadIdx.x] = fminf(fminf(scratch[0], scratch[1]), fminf(scratch[2], scratch[3]));
  free(const_cast<float*>(scratch));
}
