"""Run NCCL's collectives between two processes on one GPU, on both sides of a disturbance in each."""

import os
import tempfile
from datetime import timedelta
from multiprocessing.synchronize import Barrier

import torch
import torch.multiprocessing
from disturbance import disturb_torch
from torch import distributed

RANKS, LENGTH = 2, 1 << 16
PATIENCE = timedelta(seconds=40)


def share_of(rank: int, step: int) -> torch.Tensor:
    return torch.arange(LENGTH) * (rank + 1) + step


def exchange(rank: int, step: int) -> None:
    shares = [share_of(each, step) for each in range(RANKS)]
    values = shares[rank].cuda()
    gathered = values.new_zeros(RANKS * LENGTH)
    distributed.all_gather_into_tensor(gathered, values)
    distributed.all_reduce(values)
    torch.testing.assert_close(gathered.cpu(), torch.cat(shares))
    torch.testing.assert_close(values.cpu(), sum(shares))
    if rank == 0:
        print(f"step {step}: sum {values.sum().item()}", flush=True)


def run_rank(rank: int, store: str, on_the_host: Barrier) -> None:
    # NCCL refuses two ranks on one GPU unless it takes them for two hosts, which then talk over sockets.
    os.environ.update(NCCL_HOSTID=f"rank-{rank}", NCCL_SOCKET_IFNAME="lo", NCCL_NET="Socket")
    os.environ.pop("NCCL_DEBUG", None)  # Its lines go to standard output, and hold the process id.
    torch.cuda.set_device(0)
    distributed.init_process_group("nccl", init_method=store, rank=rank, world_size=RANKS, timeout=PATIENCE)
    exchange(rank, 0)
    # The barriers keep every collective away from the faults, and those apart: see docs/support.md.
    for each in range(RANKS):
        on_the_host.wait(PATIENCE.seconds)
        if each == rank:
            disturb_torch()
    on_the_host.wait(PATIENCE.seconds)
    exchange(rank, 1)
    exchange(rank, 2)
    distributed.destroy_process_group()


def main() -> None:
    on_the_host = torch.multiprocessing.get_context("spawn").Barrier(RANKS)
    with tempfile.TemporaryDirectory() as directory:
        torch.multiprocessing.spawn(run_rank, (f"file://{directory}/store", on_the_host), RANKS)


if __name__ == "__main__":
    main()
