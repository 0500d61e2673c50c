"""A training step on random images, with and without a bad label."""

import math
import sys
import time
from collections.abc import Callable

import torch
from torch.nn.functional import cross_entropy

BATCH, CLASSES = 32, 1000
# Lets unstick finish what it does in the background: retiring one instance and preparing the next.
SETTLE_S = 1.5


class Training:
    def __init__(self, make_model: Callable[[], torch.nn.Module], image_side: int) -> None:
        torch.manual_seed(0)
        self.model = make_model().cuda()
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=1e-3, momentum=0.9)
        self.images = torch.randn(BATCH, 3, image_side, image_side, device="cuda")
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
