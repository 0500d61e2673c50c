"""Train ResNet-50 from random weights, for run.py: `resnet.py resnet_steps STEPS_A_TURN` or
`resnet.py resnet_faults FAULTS`.
"""

import os
import statistics
import sys
import time

import torchvision
from training import SETTLE_S, Training
from usage import print_usage

# Each of these begins with one more step, since the optimizer's first has other kernels than its later ones.


def steps(training: Training, steps_a_turn: int) -> None:
    training.step()
    time.sleep(SETTLE_S)
    print("ready", flush=True)
    for _ in sys.stdin:
        # The median ignores a first step that finds the GPU and the caches in another process's hands.
        print("step", statistics.median(training.time_step() for _ in range(steps_a_turn)), flush=True)


def faults(training: Training, count: int) -> None:
    print("start", time.monotonic() - float(os.environ["BENCH_STARTED"]), flush=True)
    print_usage()
    for fault in range(count):
        training.step()
        time.sleep(SETTLE_S)
        seconds = training.time_fault_and_step()
        print("recover", seconds, "later" if fault else "first", seconds, flush=True)


def main() -> None:
    workload, number = sys.argv[1:]
    training = Training(lambda: torchvision.models.resnet50(weights=None), image_side=224)
    training.step()
    {"resnet_steps": steps, "resnet_faults": faults}[workload](training, int(number))


if __name__ == "__main__":
    main()
