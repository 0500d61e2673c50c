// A kernel for grids of many waves. It is apart from kernels.cu so that other scenarios don't load it.
// The simulator interprets the first thread of each block, so it runs what slicing has rewritten.

__constant__ unsigned bad_block = ~0U;

// Each block appends its index to the journal, whose first word is its length.
extern "C" __global__ void sign_journal(unsigned* journal, long long nanoseconds) {
  if (threadIdx.x != 0) return;
  const unsigned block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  __nanosleep(nanoseconds);
  if (block == bad_block) journal = nullptr;
  journal[1 + atomicAdd(journal, 1)] = block;
}
