"""Try configurations of a Triton kernel, and print each result. With --fault, one is skipped."""

from functools import partial

import torch
import triton
import triton.language as tl
from disturbance import FAULT_WANTED, expect_error

SIZE = 4096
FAULTING = (256, 1 << 30)
# Block size and stride. The first comes again at the end, as a kernel loaded before the fault.
CONFIGURATIONS = [(128, 1), FAULTING, (512, 1), (1024, 1), (128, 1)]


@triton.jit
def gather(source, result, block: tl.constexpr, stride: tl.constexpr):
    offsets = (tl.program_id(0) * block + tl.arange(0, block)).to(tl.int64)
    tl.store(result + offsets, 2 * tl.load(source + offsets * stride))


def try_out(source: torch.Tensor, block: int, stride: int) -> torch.Tensor:
    result = torch.zeros_like(source)
    gather[(SIZE // block,)](source, result, block, stride)
    return result.cpu()


def main() -> None:
    source = torch.arange(SIZE, dtype=torch.float32, device="cuda")
    expected = 2 * torch.arange(SIZE, dtype=torch.float32)
    for block, stride in CONFIGURATIONS:
        if (block, stride) != FAULTING:
            result = try_out(source, block, stride)
            torch.testing.assert_close(result, expected, rtol=0, atol=0)
            print(f"block {block}, stride {stride}: sum {result.sum().item()}", flush=True)
        elif FAULT_WANTED:
            expect_error(partial(try_out, source, block, stride), "illegal memory access")


if __name__ == "__main__":
    main()
