"""Keep, free and make tensors around each disturbance, with the allocator of PYTORCH_CUDA_ALLOC_CONF."""

import sys

import torch
from disturbance import DISTURBANCES, disturb_torch
from torch_settings import expect_allocator_in_effect

# From a corner of the pool for small tensors to several pages of an expandable segment.
LENGTHS = (100, 1 << 18, 12 << 20)


def ramp(length: int, first: int) -> torch.Tensor:
    return torch.arange(first, first + length, dtype=torch.int32, device="cuda")


def main() -> None:
    kept = []
    for step in range(DISTURBANCES):
        freed = [ramp(length, 0) for length in LENGTHS]
        kept += [ramp(length, step) for length in LENGTHS]
        del freed
        torch.cuda.empty_cache()  # This leaves holes between the tensors that are kept.
        torch.cuda.synchronize()

        disturb_torch()
        del kept[0]
        for tensor in kept:
            tensor += 1
            if not torch.equal(tensor, ramp(len(tensor), step + 1)):
                sys.exit(f"step {step}: expected a ramp from {step + 1}, saw {tensor}")
        print(f"step {step}: ends {[tensor[-1].item() for tensor in kept]}", flush=True)
    expect_allocator_in_effect()


if __name__ == "__main__":
    main()
