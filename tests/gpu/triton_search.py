"""Try configurations of a Triton kernel, skipping the one that faults."""

import sys

import torch
import triton
import triton.language as tl

SIZE = 4096
FAULTING = (256, 1 << 30)
# Block size and stride. The first comes again at the end, as a kernel loaded before the fault.
CONFIGURATIONS = [(128, 1), FAULTING, (512, 1), (1024, 1), (128, 1)]


@triton.jit
def gather(source, result, block: tl.constexpr, stride: tl.constexpr):
    offsets = (tl.program_id(0) * block + tl.arange(0, block)).to(tl.int64)
    tl.store(result + offsets, 2 * tl.load(source + offsets * stride))


def main() -> None:
    source = torch.arange(SIZE, dtype=torch.float32, device="cuda")
    expected = 2 * torch.arange(SIZE, dtype=torch.float32)
    skipped = []
    for block, stride in CONFIGURATIONS:
        result = torch.zeros_like(source)
        torch.cuda.synchronize()
        try:
            gather[(SIZE // block,)](source, result, block, stride)
            torch.cuda.synchronize()
        except RuntimeError as error:
            print(f"block {block}, stride {stride}: skipped: {str(error).splitlines()[0]}")
            skipped.append((block, stride))
            continue
        torch.testing.assert_close(result.cpu(), expected, rtol=0, atol=0)
        print(f"block {block}, stride {stride}: right")
    if skipped != [FAULTING]:
        sys.exit(f"expected to skip {[FAULTING]}, skipped {skipped}")


if __name__ == "__main__":
    main()
