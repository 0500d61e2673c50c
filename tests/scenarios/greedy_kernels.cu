// Kernels that each want much of one resource, for launches that are refused. They are apart from
// kernels.cu so that other scenarios don't load them. Each sets the first word of `data` to `value`.

extern "C" {

// Needs 96 words of `data`. Volatile accesses keep their order, so all the words are in registers at once.
__global__ void poke_through_registers(volatile unsigned* data, unsigned value) {
  constexpr int count = 96;
  unsigned held[count];
#pragma unroll
  for (int i = 0; i < count; ++i) held[i] = data[i];
#pragma unroll
  for (int i = 1; i < count; ++i) data[i] = held[count - i];
  data[0] = value;
}

__global__ void poke_through_tile(unsigned* data, unsigned value) {
  constexpr unsigned count = (32 << 10) / sizeof value;
  __shared__ volatile unsigned tile[count];
  tile[value % count] = value;
  *data = tile[value % count];
}

__global__ void poke_through_stack(unsigned* data, unsigned value) {
  constexpr unsigned count = (600 << 10) / sizeof value;
  volatile unsigned cells[count];
  cells[value % count] = value;
  cells[*data % count] = value;
  *data = cells[value % count];
}

__global__ void __launch_bounds__(128) poke_within_bounds(unsigned* data, unsigned value) { *data = value; }

}  // extern "C"
