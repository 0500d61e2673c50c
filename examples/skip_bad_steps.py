"""A job of several ranks loses one step to a bad label, and not the job.

unstick run -- torchrun --nproc-per-node gpu skip_bad_steps.py
"""

import os

import unstick

# isort: split
import torch
from torch import distributed, nn

STEPS, CLASSES = 8, 10
BAD_STEP = 3


def batch_for(step: int) -> tuple[torch.Tensor, torch.Tensor]:
    labels = torch.randint(CLASSES, (64,))
    rows = nn.functional.one_hot(labels, CLASSES).float()
    if step == BAD_STEP and distributed.get_rank() == distributed.get_world_size() - 1:
        labels[0] = CLASSES
    return rows.cuda(), labels.cuda()


def main() -> None:
    gpus = torch.cuda.device_count()
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % gpus)
    # NCCL wants a GPU for each rank.
    distributed.init_process_group("nccl" if int(os.environ["LOCAL_WORLD_SIZE"]) <= gpus else "gloo")
    model = nn.parallel.DistributedDataParallel(nn.Linear(CLASSES, CLASSES).cuda())
    optimiser = torch.optim.Adam(model.parameters(), 0.1)
    for step in range(STEPS):
        rows, labels = batch_for(step)
        try:
            with unstick.attempt(model, optimiser, group=distributed.group.WORLD):
                optimiser.zero_grad()
                loss = nn.functional.cross_entropy(model(rows), labels)
                loss.backward()
                optimiser.step()
                outcome = f"loss {loss.item():.3f}"
        except unstick.Fault as fault:
            outcome = f"skipped: {fault}"
        if distributed.get_rank() == 0:
            print(f"step {step}: {outcome}")
    distributed.destroy_process_group()


if __name__ == "__main__":
    main()
