"""A Triton kernel with too long a length runs over a model's weights, which must not be used again."""

import contextlib
import sys

import torch
import triton
import triton.language as tl

BLOCK = 1024


@triton.jit
def double(values, length, block: tl.constexpr):
    places = tl.program_id(0) * block + tl.arange(0, block)
    tl.store(values + places, 2 * tl.load(values + places, places < length), places < length)


def main():
    values = torch.ones(1 << 19, device="cuda")
    weights = torch.ones(1 << 19, device="cuda")
    assert weights.data_ptr() == values.data_ptr() + values.nbytes, (
        "the weights must lie on the kernel's path"
    )
    too_long = 64 * values.numel()
    try:
        double[(too_long // BLOCK,)](values, too_long, BLOCK)
        torch.cuda.synchronize()
        sys.exit("the kernel did not fault")
    except RuntimeError:
        pass
    for _ in range(3):
        with contextlib.suppress(RuntimeError):
            sys.exit(f"the weights were served, and sum to {weights.sum().item()}")
    print("nothing was served")


main()
