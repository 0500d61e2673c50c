// Most of these write to the page whose number they have read, so that a fault's address shows what they
// read. The simulator interprets them, so they keep to integers.

__device__ unsigned variable = 1;
__constant__ unsigned constant = 1;

namespace {

__device__ __forceinline__ void reveal(unsigned page) {
  *reinterpret_cast<volatile unsigned*>(page * 4096ULL) = 1;  // NOLINT(performance-no-int-to-ptr)
}

}  // namespace

extern "C" {

__global__ void reveal_word(const unsigned* word) { reveal(*word); }

__global__ void reveal_through(const unsigned* const* const* table) { reveal(*table[1][2]); }

__global__ void reveal_last(const unsigned* end) { reveal(end[-1]); }

__global__ void reveal_next(const unsigned* before) { reveal(before[1]); }

__global__ void reveal_state() { reveal(variable * 100 + constant); }

__global__ void reveal_shape(unsigned char few, unsigned long long many) {
  reveal(gridDim.y * 100 + blockDim.z * 10 + few + static_cast<unsigned>(many));
}

// It spoils its own input first, so a replay doesn't fault.
__global__ void reveal_once(volatile unsigned* word) {
  const unsigned page = *word;
  *word = 0;
  if (page != 0) reveal(page);
}

// And a replay of this one fails in another way.
__global__ void reveal_then_trap(volatile unsigned* word) {
  const unsigned page = *word;
  *word = 0;
  if (page == 0) __trap();
  reveal(page);
}

__global__ void reveal_texel(cudaTextureObject_t texture) { reveal(tex2D<unsigned>(texture, 1.5F, 2.5F)); }

__global__ void store_at(char* data, long long index) {
#ifndef MENDED
  data[index] = 1;
#endif
}

__global__ void linger(long long nanoseconds) {
  long long start = 0;
  long long now = 0;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
  do {
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  } while (now < start + nanoseconds);
}

}  // extern "C"
