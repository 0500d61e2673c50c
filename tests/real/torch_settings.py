"""Checks that PyTorch did what a test asked of it, since it falls back with no more than a warning."""

import os
import sys

import torch


def expect_allocator_in_effect() -> None:
    """The allocator is that of PYTORCH_CUDA_ALLOC_CONF, if the variable is set."""
    setting = os.environ.get("PYTORCH_CUDA_ALLOC_CONF")
    if setting == "expandable_segments:True":
        is_in_effect = {segment["is_expandable"] for segment in torch.cuda.memory_snapshot()} == {True}
    else:
        is_in_effect = not setting or setting == f"backend:{torch.cuda.get_allocator_backend()}"
    if not is_in_effect:
        sys.exit(f"PyTorch did not use {setting}")


def expect_compiled_graphs() -> None:
    from torch._dynamo.utils import counters  # Scripts that compile nothing do without this slow import.

    if not counters["stats"]["unique_graphs"]:
        sys.exit("expected a compiled model, but nothing was compiled")
    if counters["inductor"]["cudagraph_skips"]:
        sys.exit("expected a CUDA graph, but the compiler skipped it")
