"""What a PyTorch process holds, as figures for run.py."""

import os
from pathlib import Path

import torch


def print_usage(prefix: str = "") -> None:
    free, total = torch.cuda.mem_get_info()
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    print(f"{prefix}memory", total - free)
    print(f"{prefix}rss", int(status["VmRSS"].split()[0]) * 1024)
    print(f"{prefix}descriptors", len(os.listdir("/proc/self/fd")))
    print(f"{prefix}threads", int(status["Threads"]), flush=True)
