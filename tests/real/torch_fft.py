"""Have cuFFT make a plan, which swallows errors, right behind a fault, and then use that plan again."""

import sys

import torch
from disturbance import ASSERT_TEXT, FAULT_WANTED, expect_error

SHAPES = [(64,), (1000,), (4099,), (1 << 20,), (300, 500), (97, 101), (1024, 1024), (30, 40, 50)]


def expect_failure(signal: torch.Tensor, bad_index: torch.Tensor) -> None:
    try:
        signal.view(-1)[bad_index]
        torch.fft.rfftn(signal).cpu()
    except RuntimeError as error:
        print("caught:", str(error).splitlines()[0], file=sys.stderr)
        if "cuFFT" not in str(error):
            return
    else:
        sys.exit(f"no error for {signal.shape}")
    # unstick can't know that cuFFT passed the error on, so the program's next call of its own gets it too.
    expect_error(torch.cuda.synchronize, ASSERT_TEXT)


def main() -> None:
    torch.manual_seed(0)
    bad_index = torch.tensor([1 << 30], device="cuda")
    for shape in SHAPES:
        on_host = torch.rand(shape) - 0.5
        signal = on_host.cuda()
        if FAULT_WANTED:
            expect_failure(signal, bad_index)
        torch.testing.assert_close(
            torch.fft.rfftn(signal).cpu(), torch.fft.rfftn(on_host), rtol=1e-3, atol=1e-2
        )
        print(shape, "is right", flush=True)


if __name__ == "__main__":
    main()
