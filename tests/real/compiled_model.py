"""Replay the CUDA graph that torch.compile makes of a tiny model, on both sides of each disturbance."""

import copy

import torch
from disturbance import DISTURBANCES, disturb_torch
from torch import nn
from torch_settings import expect_compiled_graphs

BATCH, WIDTH = 8, 32
# The first call warms up and the second records, so the third is the first plain replay.
CALLS_BEFORE = 3


def small_integers(*shape: int) -> torch.Tensor:
    """These keep the arithmetic exact, whichever kernels the compiler picks."""
    return torch.randint(-3, 4, shape).float()


def main() -> None:
    torch.manual_seed(0)
    reference = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.ReLU(), nn.Linear(WIDTH, WIDTH))
    for parameter in reference.parameters():
        parameter.copy_(small_integers(*parameter.shape))
    compiled = torch.compile(copy.deepcopy(reference).cuda(), mode="reduce-overhead", fullgraph=True)

    for call in range(CALLS_BEFORE + DISTURBANCES):
        if call >= CALLS_BEFORE:
            disturb_torch()
        batch = small_integers(BATCH, WIDTH)
        torch.compiler.cudagraph_mark_step_begin()
        result = compiled(batch.cuda()).cpu()
        torch.testing.assert_close(result, reference(batch), rtol=0, atol=0)
        print(f"call {call}: sum {result.sum().item()}", flush=True)
    expect_compiled_graphs()


if __name__ == "__main__":
    with torch.no_grad():
        main()
