"""A small model, and batches that are good or that fault in one pass or the other."""

from dataclasses import dataclass

import torch
from common import contents, gpu, moved
from torch import nn

WORDS, WIDTH = 6, 4


class Trap(torch.autograd.Function):
    @staticmethod
    def forward(context, value, is_set):
        context.is_set = is_set
        return value.view_as(value)

    @staticmethod
    def backward(context, gradient):
        if context.is_set:
            gpu.fault()
        return gradient, None


@dataclass
class Batch:
    ids: torch.Tensor
    fault: str | None


class Model(nn.Module):
    def __init__(self, has_norm=False, is_sparse=False):
        super().__init__()
        torch.manual_seed(0)
        self.words = nn.Embedding(WORDS, WIDTH, sparse=is_sparse)
        self.norm = nn.BatchNorm1d(WIDTH) if has_norm else nn.Identity()
        self.layers = nn.ModuleList(nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(3))
        moved(self)

    def forward(self, batch):
        value = self.norm(self.words(batch.ids))
        for layer in self.layers:
            # The last layer's gradient is whole by the time of that fault.
            value = layer(Trap.apply(value, batch.fault == "backward" and layer is self.layers[1])).tanh()
        return (value - 1).square().mean()


def batches(count, **bad):
    """Each keyword is a pass, and gives the places where a batch that faults in it is put among the good."""
    made = []
    for number in range(count):
        ids = (torch.arange(3) + number) % WORDS
        for fault in (name for name, places in bad.items() for place in places if place == number):
            made.append(Batch(gpu.upload(ids + 1000 if fault == "forward" else ids // 2), fault))
        made.append(Batch(gpu.upload(ids), None))
    return made


def outcome(model, optimiser):
    return contents([dict(model.state_dict()), optimiser.state_dict()])
