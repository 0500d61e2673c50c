"""Capture a matrix product in a torch.cuda.CUDAGraph, and replay it on both sides of each disturbance.

With the cudaMallocAsync allocator, the graph has nodes that allocate its result and cuBLAS's workspace.
"""

import torch
from disturbance import DISTURBANCES, disturb_torch
from torch_settings import expect_allocator_in_effect

SIDE = 256


def small_integers() -> torch.Tensor:
    """These keep the arithmetic exact."""
    return torch.randint(-3, 4, (SIDE, SIDE)).float()


def layer(batch: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    return (batch @ weights).relu() + 1


def main() -> None:
    torch.manual_seed(0)
    host_weights = small_integers()
    weights = host_weights.cuda()
    batch = torch.zeros_like(weights)

    warm_up = torch.cuda.Stream()
    warm_up.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(warm_up):
        layer(batch, weights)
    torch.cuda.current_stream().wait_stream(warm_up)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = layer(batch, weights)

    def replay() -> torch.Tensor:
        host_batch = small_integers()
        batch.copy_(host_batch)
        graph.replay()
        seen = result.cpu()
        torch.testing.assert_close(seen, layer(host_batch, host_weights), rtol=0, atol=0)
        print(f"sum {seen.sum().item()}", flush=True)
        return seen

    latest = replay()
    for _ in range(DISTURBANCES):
        disturb_torch()
        torch.testing.assert_close(result.cpu(), latest, rtol=0, atol=0)
        latest = replay()
    expect_allocator_in_effect()


if __name__ == "__main__":
    main()
