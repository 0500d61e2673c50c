// The GPU's own clock, which bounds every kernel that would otherwise run for ever.
#pragma once

__device__ unsigned long long nanoseconds() {
  unsigned long long now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

__global__ void spin(unsigned milliseconds) {
  const unsigned long long start = nanoseconds();
  while (nanoseconds() - start < milliseconds * 1'000'000ULL) __nanosleep(1000);
}
