"""What a PyTorch process holds, as figures for run.py."""

import os
from ctypes import CDLL, Structure, c_size_t
from pathlib import Path

import torch


class Heap(Structure):
    """`struct mallinfo2`."""

    _fields_ = (
        ("_before", c_size_t * 4),
        ("mapped", c_size_t),
        ("_between", c_size_t * 2),
        ("used", c_size_t),
        ("_after", c_size_t * 2),
    )


def heap_in_use() -> int:
    """Unlike resident memory, it leaves out the free pages that the C library keeps."""
    read = CDLL(None).mallinfo2
    read.restype = Heap
    heap = read()
    return int(heap.mapped + heap.used)


def print_usage(prefix: str = "") -> None:
    free, total = torch.cuda.mem_get_info()
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    print(f"{prefix}memory", total - free)
    print(f"{prefix}rss", int(status["VmRSS"].split()[0]) * 1024)
    print(f"{prefix}heap", heap_in_use())
    print(f"{prefix}descriptors", len(os.listdir("/proc/self/fd")))
    print(f"{prefix}threads", int(status["Threads"]), flush=True)
