// One kernel for each way in which code can use a module's state. Compiled and read, never run.

#include <cassert>
#include <cstdio>
#include <new>

__device__ int counter;
__device__ int histogram[16];
__device__ double total;
__device__ int behind_pointer;
__device__ int table[4] = {2, 3, 5, 7};
__constant__ float weights[8];
__managed__ int shared_with_host;
__device__ int* pointer = &behind_pointer;
__device__ const float* first_weight = weights;

struct Shape {
  __device__ virtual int sides() const { return 0; }
};

__device__ __noinline__ void add_to_total(double amount) { total += amount; }

extern "C" {

__global__ void copies(const int* from, int* to) { to[threadIdx.x] = from[threadIdx.x]; }
__global__ void reads_tables(float* out) { out[table[threadIdx.x]] = weights[threadIdx.x] + counter; }
__global__ void prints(int value) { printf("value %d %s\n", value, value > 0 ? "up" : "down"); }
__global__ void asserts(int value) { assert(value > 0); }
__global__ void takes_sine(double* value) { *value = sin(*value); }

__global__ void counts() { ++counter; }
__global__ void counts_atomically(const int* bins) { atomicAdd(&histogram[bins[threadIdx.x]], 1); }
__global__ void counts_in_static(int* out) {
  static int calls;
  *out = ++calls;
}
__global__ void writes_by_pointer() { *pointer = 1; }
__global__ void gives_address_away(int** out) { *out = &counter; }

__global__ void allocates(void** out) { *out = malloc(16); }
__global__ void deletes(int* object) { delete object; }
__global__ void constructs(void* place) { new (place) Shape; }
__global__ void calls_virtual(const Shape* shape, int* out) { *out = shape->sides(); }
__global__ void stores_function(void (**out)(double)) { *out = add_to_total; }
__global__ void calls_function(void (*function)(double)) { function(1); }

}  // extern "C"
