"""Train with DDP and NCCL in a job of one rank. With --fault, it meets bad batches and skips them."""

import os
import sys
import time

import torch
from torch import distributed

# DDP times its first ten steps, and after sixteen the backward pass no longer waits first.
BAD_STEPS, STEPS, CLASSES = (0, 3, 22), 25, 4


def main() -> None:
    os.environ.update(NCCL_SOCKET_IFNAME="lo")
    os.environ.pop("NCCL_DEBUG", None)
    gpu = torch.device("cuda", 0)
    distributed.init_process_group("nccl", store=distributed.HashStore(), rank=0, world_size=1, device_id=gpu)
    torch.manual_seed(0)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(16, CLASSES).cuda())
    optimiser, rows = torch.optim.Adam(model.parameters(), 0.1), torch.rand(8, 16).cuda()
    for step in range(STEPS):
        if step in BAD_STEPS and "--fault" not in sys.argv:
            continue
        try:
            optimiser.zero_grad()
            labels = torch.full((8,), CLASSES if step in BAD_STEPS else step % CLASSES, device=gpu)
            loss = torch.nn.functional.cross_entropy(model(rows), labels)
            total = loss.detach().clone()
            distributed.all_reduce(total, async_op=True).wait()
            loss.backward()
            optimiser.step()
            print(step, total.item())
        except RuntimeError:
            time.sleep(0.3)  # For the watchdog to poll.
    distributed.destroy_process_group()


if __name__ == "__main__":
    main()
