"""Train ResNet-50 from random weights, for run.py: `resnet.py resnet_steps STEPS_A_TURN` or
`resnet.py resnet_faults FAULTS`.
"""

import math
import os
import statistics
import sys
import time

import torch
import torchvision
from torch.nn.functional import cross_entropy

BATCH, CLASSES = 32, 1000
# Lets unstick finish what it does in the background: retiring one instance and preparing the next.
SETTLE_S = 1.5


class Training:
    def __init__(self) -> None:
        torch.manual_seed(0)
        self.model = torchvision.models.resnet50(weights=None).cuda()
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=1e-3, momentum=0.9)
        self.images = torch.randn(BATCH, 3, 224, 224, device="cuda")
        self.labels = torch.randint(CLASSES, (BATCH,), device="cuda")

    def step(self) -> None:
        self.optimizer.zero_grad()
        loss = cross_entropy(self.model(self.images), self.labels)
        loss.backward()
        self.optimizer.step()
        if not math.isfinite(loss.item()):  # This also waits for the update.
            sys.exit(f"the loss is {loss.item()}")

    def time_step(self) -> float:
        start = time.monotonic()
        self.step()
        return time.monotonic() - start

    def time_fault_and_step(self) -> float:
        scores = self.model(self.images)
        out_of_range = self.labels + CLASSES
        torch.cuda.synchronize()
        start = time.monotonic()
        try:
            cross_entropy(scores, out_of_range).item()
        except RuntimeError as error:
            if "device-side assert" not in str(error):
                raise
        else:
            sys.exit("expected a device-side assert")
        del scores  # Otherwise its activations would make the next step allocate.
        self.step()
        return time.monotonic() - start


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
    free, total = torch.cuda.mem_get_info()
    print("memory", total - free, flush=True)
    for _ in range(count):
        training.step()
        time.sleep(SETTLE_S)
        print("recover", training.time_fault_and_step(), flush=True)


def main() -> None:
    workload, number = sys.argv[1:]
    training = Training()
    training.step()
    {"resnet_steps": steps, "resnet_faults": faults}[workload](training, int(number))


if __name__ == "__main__":
    main()
