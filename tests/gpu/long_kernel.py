"""A kernel of Triton's or CuPy's whose many short blocks take about a second in all."""

import sys

BLOCKS, NANOSECONDS = 500_000, 4_000_000
SOURCE = """
extern "C" __global__ void visit(int* visits, long long nanoseconds) {
  long long start, now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
  do asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  while (now - start < nanoseconds);
  if (threadIdx.x == 0) visits[blockIdx.x] += 1;
}
"""

if sys.argv[1] == "triton":
    import torch
    import triton
    import triton.language as tl
    from triton.language.extra.cuda import globaltimer

    @triton.jit
    def visit(visits, nanoseconds):
        start = globaltimer()
        now = start
        while now - start < nanoseconds:
            now = globaltimer()
        tl.atomic_add(visits + tl.program_id(0), 1)

    counts = torch.zeros(BLOCKS, dtype=torch.int32, device="cuda")
    visit[(BLOCKS,)](counts, NANOSECONDS)
else:
    import cupy

    counts = cupy.zeros(BLOCKS, dtype=cupy.int32)
    cupy.RawKernel(SOURCE, "visit")((BLOCKS,), (128,), (counts, NANOSECONDS))

try:
    print("each block ran once" if set(counts.tolist()) == {1} else "the counts are wrong")
except RuntimeError as error:
    print(error)
