"""Train a small network between switches, for run.py: `soak.py soak_drills COUNT` or
`soak.py soak_faults COUNT`.
"""

import os
import sys
import time
from typing import TextIO

import torch
from plan import EARLY_SWITCHES, WAITS_A_DRILL
from torch import nn
from training import CLASSES, Training
from usage import print_usage

# Lets unstick retire the last instance, prepare the next and give back free pages, so that each sample finds
# the same state.
SETTLE_S = 4.5


def small_network() -> nn.Module:
    """It uses cuDNN and cuBLAS, as ResNet-50 does, but has few kernels to load again after a switch."""
    return nn.Sequential(
        nn.Conv2d(3, 16, 3),
        nn.BatchNorm2d(16),
        nn.ReLU(),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(16, CLASSES),
    )


def wait_until_drill(report: TextIO) -> None:
    """Stopping at the drill keeps the steps' own waits from adding up to another. Plain CUDA just waits."""
    for _ in range(WAITS_A_DRILL):
        torch.cuda.synchronize()
        if '"drill"' in report.read():
            return


def main() -> None:
    workload, count = sys.argv[1], int(sys.argv[2])
    training = Training(small_network, image_side=32)
    training.step()
    with open(os.environ["UNSTICK_REPORT"], "a+") as report:
        report.seek(0)
        for switch in range(1, count + 1):
            if workload == "soak_faults":
                training.time_fault_and_step()
            else:
                wait_until_drill(report)
                training.step()
            if switch in (EARLY_SWITCHES, count):
                time.sleep(SETTLE_S)
                print_usage("" if switch == count else "early_")


if __name__ == "__main__":
    main()
