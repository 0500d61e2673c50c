// The scenarios' kernels, as a GPU runs them. sim/kernels.cpp has a host function for each.

#include <surface_indirect_functions.h>

#include <cassert>
#include <cstdlib>

__constant__ unsigned scale = 3;
__device__ unsigned bias = 7;
__device__ unsigned launches_counted;

namespace scenario {

// These names are mangled, for the tests of reports and of damage.
__global__ void poke(unsigned* data, unsigned value) { *data = value; }

__global__ void sweep(volatile unsigned* out, const volatile unsigned* in, long long count, long long stride,
                      long long in_stride) {
  for (long long i = 0; i < count; ++i) {
    const unsigned word = in != nullptr ? in[i * in_stride] : 0;
    if (out != nullptr) out[i * stride] = word + 1;
  }
}

}  // namespace scenario

namespace {

__device__ __forceinline__ void check(unsigned condition) { assert(condition); }

__device__ __forceinline__ long long gpu_clock() {
  long long nanoseconds = 0;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(nanoseconds));
  return nanoseconds;
}

}  // namespace

extern "C" {

__global__ void fill(unsigned* data, unsigned count, unsigned value) {
  for (unsigned i = threadIdx.x; i < count; i += blockDim.x) data[i] = value;
}

__global__ void add(unsigned* data, unsigned count, unsigned amount) {
  for (unsigned i = threadIdx.x; i < count; i += blockDim.x) data[i] += amount;
}

__global__ void poke_both(unsigned* first, unsigned* second, unsigned value) {
  *first = value;
  __threadfence_system();
  *second = value;
}

// Named as NCCL's kernels are, and like those it is given its communicator first.
// NOLINTNEXTLINE(readability-identifier-naming)
__global__ void ncclDevKernel_count(unsigned* communicator) { *communicator += 1; }

__global__ void poke_indirect(unsigned** pointer, unsigned value) { **pointer = value; }

__global__ void copy_last(unsigned* data, const unsigned* end) { *data = end[-1]; }

// Whoever finds the value in `copy` knows that `data` has it too.
__global__ void derive(unsigned* data, unsigned* copy, const unsigned* input, unsigned amount) {
  const unsigned value = *input + amount;
  *data = value;
  __threadfence_system();
  *copy = value;
}

__global__ void insist(unsigned condition) { assert(condition); }

__global__ void insist_in_helper(unsigned condition) { check(condition); }

// The simulator prints this assert and reports no error, as the real driver was seen to do.
__global__ void insist_unheard(unsigned condition) { assert(condition); }

__global__ void give_up() { __trap(); }

__global__ void read_settings(unsigned* data) {
  data[0] = scale;
  data[1] = bias;
}

__global__ void count_launch(unsigned* data) { *data = ++launches_counted; }

__global__ void read_texture(unsigned* data, cudaTextureObject_t texture, unsigned x, unsigned y) {
  *data = tex2D<unsigned>(texture, x + 0.5F, y + 0.5F);
}

__global__ void read_linear_texture(unsigned* data, cudaTextureObject_t texture, unsigned x) {
  *data = tex1Dfetch<unsigned>(texture, x);
}

__global__ void write_surface(cudaSurfaceObject_t surface, unsigned x, unsigned y, unsigned value) {
  surf2Dwrite(value, surface, x * sizeof value, y);
}

__global__ void poke_through_heap(unsigned* data, unsigned value) {
  auto* cell = static_cast<volatile unsigned*>(malloc(sizeof value));
  *cell = value;
  *data = *cell;
}

// Needs 64 KiB of dynamic shared memory.
__global__ void poke_through_shared(unsigned* data, unsigned value) {
  extern __shared__ volatile unsigned cells[];
  constexpr unsigned last = (64 << 10) / sizeof value - 1;
  cells[last] = value;
  *data = cells[last];
}

__global__ void spin(long long nanoseconds) {
  for (const long long end = gpu_clock() + nanoseconds; gpu_clock() < end;) __nanosleep(1000);
}

// The first word counts for as long as it runs, and the second says that it reached its end.
__global__ void spin_in_view(volatile unsigned* progress, long long nanoseconds) {
  unsigned beats = 0;
  for (const long long end = gpu_clock() + nanoseconds; gpu_clock() < end; __threadfence_system()) {
    progress[0] = ++beats;
    __nanosleep(100'000);
  }
  progress[1] = 1;
}

}  // extern "C"
