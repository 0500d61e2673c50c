// Kernels that can't have a block of the GPU's largest size.
#pragma once

__global__ void __launch_bounds__(128) bounded() {}

/// Volatile accesses keep their order, so every value is live at once.
__global__ void hold_registers(volatile int* data) {
  constexpr int held_count = 100;
  int held[held_count];
#pragma unroll
  for (int i = 0; i < held_count; ++i) held[i] = data[i];
#pragma unroll
  for (int i = 0; i < held_count; ++i) data[i] = held[i];
}
