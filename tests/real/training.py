"""Train a ResNet or a transformer in mixed precision, printing each loss and the last weights exactly.

With --fault, batches with an index out of range come between the good ones and are skipped.
"""

import argparse
import os
import sys
from functools import partial
from typing import ClassVar

import torch
from digest import digest
from disturbance import ASSERT_TEXT, expect_error
from torch import Tensor, nn
from torch.nn import functional

DEVICE = "cuda"
STEPS = 8
BATCH, CLASSES, SIDE = 16, 10, 64
# Attention's backward pass adds up its tiles in any order, so a sequence must fit in one tile.
VOCABULARY, LENGTH, WIDTH, HEADS = 100, 32, 128, 2
SEPARATOR = 0

Batch = dict[str, Tensor]


class ResNet(nn.Module):
    SPOILED_AT_STEP: ClassVar = {2: "labels"}

    def __init__(self) -> None:
        from torchvision.models import resnet18  # The transformer does without this slow import.

        super().__init__()
        self.network = resnet18(num_classes=CLASSES)

    @staticmethod
    def make_batch() -> Batch:
        return {"images": torch.randn(BATCH, 3, SIDE, SIDE), "labels": torch.randint(CLASSES, (BATCH,))}

    def forward(self, images: Tensor, labels: Tensor) -> Tensor:
        return functional.cross_entropy(self.network(images), labels)


class Block(nn.Module):
    """A block has no dropout, since a skipped batch would use up random numbers and change later losses."""

    def __init__(self) -> None:
        super().__init__()
        self.project_in = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH))
        self.project_out = nn.Linear(WIDTH, WIDTH)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH)
        )

    def forward(self, x: Tensor) -> Tensor:
        parts = self.project_in(x).chunk(3, dim=-1)
        query, key, value = (part.unflatten(-1, (HEADS, -1)).transpose(1, 2) for part in parts)
        attended = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        x = x + self.project_out(attended.transpose(1, 2).flatten(2))
        return x + self.feed_forward(x)


class Transformer(nn.Module):
    SPOILED_AT_STEP: ClassVar = {4: "tokens", 5: "targets"}

    def __init__(self) -> None:
        super().__init__()
        self.words = nn.Embedding(VOCABULARY, WIDTH)
        self.positions = nn.Embedding(LENGTH + 1, WIDTH)
        self.layers = nn.Sequential(Block(), Block(), nn.LayerNorm(WIDTH), nn.Linear(WIDTH, VOCABULARY))

    @staticmethod
    def make_batch() -> Batch:
        return {name: torch.randint(VOCABULARY, (BATCH, LENGTH)) for name in ("tokens", "targets")}

    def forward(self, tokens: Tensor, targets: Tensor) -> Tensor:
        positions = (tokens != SEPARATOR).cumsum(dim=1)
        logits = self.layers(self.words(tokens) + self.positions(positions))
        return functional.cross_entropy(logits.flatten(0, 1), targets.flatten())


MODELS = {"resnet": ResNet, "transformer": Transformer}


def train_step(model: nn.Module, optimizer: torch.optim.Optimizer, batch: Batch) -> float:
    optimizer.zero_grad()
    with torch.autocast(DEVICE, torch.bfloat16):
        loss = model(**{name: tensor.to(DEVICE) for name, tensor in batch.items()})
    value = loss.item()  # A bad batch raises here, before the optimiser has counted a step.
    loss.backward()
    optimizer.step()
    return value


def train(name: str, with_bad_batches: bool) -> None:
    torch.manual_seed(0)
    model = MODELS[name]().to(DEVICE)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
    for step in range(STEPS):
        batch = model.make_batch()
        if with_bad_batches and (field := model.SPOILED_AT_STEP.get(step)):
            spoiled = batch[field].clone()
            spoiled.view(-1)[0] += 1000
            expect_error(partial(train_step, model, optimizer, batch | {field: spoiled}), ASSERT_TEXT)
        loss = train_step(model, optimizer, batch)
        if not 0 < loss < 100:
            sys.exit(f"{name}, step {step}: expected a loss between 0 and 100, saw {loss}")
        print(f"{name}, step {step}: loss {loss}", flush=True)
    # Batch norm's running statistics are left out, because a skipped batch has rightly entered them.
    print(f"{name}: weights {digest(*(weight.numpy(force=True) for weight in model.parameters()))}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", choices=MODELS)
    parser.add_argument("--fault", action="store_true")
    arguments = parser.parse_args()

    os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
    # The strict mode would keep PyTorch from cuDNN's attention, which is its usual choice on Hopper.
    torch.use_deterministic_algorithms(True, warn_only=True)
    torch.backends.cudnn.deterministic = True
    for name in arguments.models:
        train(name, arguments.fault)


if __name__ == "__main__":
    main()
