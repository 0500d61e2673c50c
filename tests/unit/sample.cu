// One kernel for each way in which code can use a module's state. Compiled and read, never run.

#include <thrust/detail/seq.h>  // A fraction of the size of execution_policy.h.

#include <cassert>
#include <cstdio>

__device__ int counter;
__device__ int histogram[16];
__device__ double total;
__device__ int behind_pointer;
__device__ int table[4] = {2, 3, 5, 7};
__constant__ float weights[8];
__managed__ int shared_with_host;
__device__ int* pointer = &behind_pointer;
__device__ int* buffer;

struct Shape {
  __device__ virtual int sides() const { return 0; }
};

struct Span {
  int size;
  int* data;
};

__device__ __noinline__ void add_to_total(double amount) { total += amount; }
__device__ __noinline__ void increment(int* target) { ++*target; }
__device__ __noinline__ int* bin(int index) { return &histogram[index]; }

extern "C" {

__global__ void copies(const int* from, int* to) { to[threadIdx.x] = from[threadIdx.x]; }
__global__ void fills_span(const int* value, Span span) { span.data[span.size - 1] = *value; }
__global__ void increments_argument(const int* index, int* values) { increment(values + *index); }

__global__ void reads_tables(float* out) { out[table[threadIdx.x]] = weights[threadIdx.x] + counter; }
__global__ void writes_through_buffer() { buffer[threadIdx.x] = 1; }
__global__ void prints(int value) { printf("value %d %s\n", value, value > 0 ? "up" : "down"); }
__global__ void asserts(int value) { assert(value > 0); }
__global__ void takes_sine(double* value) { *value = sin(*value); }
__global__ void passes_tag(const void** out) { *out = &thrust::seq; }

__global__ void counts() { ++counter; }
__global__ void counts_atomically(const int* bins) { atomicAdd(&histogram[bins[threadIdx.x]], 1); }
__global__ void counts_either(bool which) { *(which ? &counter : &histogram[3]) = 1; }
__global__ void counts_in_static(int* out) {
  static int calls;
  *out = ++calls;
}
__global__ void counts_in_assembly() {
  asm volatile("{ .reg .u32 t; mov.u32 t, 1; st.global.u32 [counter], t; }");
}
__global__ void writes_in_callee() { add_to_total(1); }
__global__ void writes_by_argument() { increment(&counter); }
__global__ void writes_by_result(int index) { *bin(index) = 1; }
__global__ void writes_by_pointer() { *pointer = 1; }
__global__ void gives_address_away(int** out) { *out = &counter; }

__global__ void allocates(void** out) { *out = malloc(16); }
__global__ void deletes(int* object) { delete object; }
__global__ void constructs(void* place) { new (place) Shape; }
__global__ void calls_virtual(const Shape* shape, int* out) { *out = shape->sides(); }
__global__ void stores_function(void (**out)(double)) { *out = add_to_total; }
__global__ void calls_function(void (*function)(double)) { function(1); }

}  // extern "C"
