"""Train a convolutional network and a transformer, printing each loss exactly.

With --fault, three batches with an index out of range come between the good ones and are skipped.
"""

import os
import sys

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

DEVICE = "cuda"
STEPS = 8
BATCH, CLASSES, VOCABULARY, LENGTH, WIDTH = 16, 10, 100, 32, 64
SPOILED_AT_STEP = {2: "labels", 4: "tokens", 5: "targets"}


class Models(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.convolutional = nn.Sequential(
            nn.Conv2d(3, 16, 3, padding=1),
            nn.BatchNorm2d(16),
            nn.ReLU(),
            nn.Conv2d(16, 32, 3, stride=2, padding=1),
            nn.ReLU(),
            nn.Flatten(),
            nn.Linear(32 * 16 * 16, CLASSES),
        )
        # No dropout: a skipped batch would use up random numbers and change the later losses.
        self.transformer = nn.Sequential(
            nn.Embedding(VOCABULARY, WIDTH),
            *(nn.TransformerEncoderLayer(WIDTH, 4, 128, dropout=0.0, batch_first=True) for _ in range(2)),
            nn.Linear(WIDTH, VOCABULARY),
        )

    def forward(self, images: Tensor, labels: Tensor, tokens: Tensor, targets: Tensor) -> Tensor:
        image_loss = nn.functional.cross_entropy(self.convolutional(images), labels)
        text_loss = nn.functional.cross_entropy(self.transformer(tokens).flatten(0, 1), targets.flatten())
        return torch.stack([image_loss, text_loss])


def make_batch() -> dict[str, Tensor]:
    return {
        "images": torch.randn(BATCH, 3, 32, 32).to(DEVICE),
        "labels": torch.randint(CLASSES, (BATCH,)).to(DEVICE),
        "tokens": torch.randint(VOCABULARY, (BATCH, LENGTH)).to(DEVICE),
        "targets": torch.randint(VOCABULARY, (BATCH, LENGTH)).to(DEVICE),
    }


def train_step(models: Models, optimizer: torch.optim.Optimizer, batch: dict[str, Tensor]) -> list[float]:
    optimizer.zero_grad()
    losses = models(**batch)
    values = losses.tolist()
    losses.sum().backward()
    optimizer.step()
    # A fault leaves memory as it was at that moment, so an update must end before the next batch begins.
    torch.cuda.synchronize()
    return values


def expect_assert(models: Models, optimizer: torch.optim.Optimizer, batch: dict[str, Tensor]) -> None:
    try:
        losses = train_step(models, optimizer, batch)
    except RuntimeError as error:
        if "device-side assert" not in str(error):
            raise
        print("skipped a batch:", str(error).splitlines()[0], file=sys.stderr)
    else:
        sys.exit(f"expected a device-side assert, saw losses {losses}")


def main() -> None:
    os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
    torch.use_deterministic_algorithms(True, warn_only=True)
    torch.backends.cudnn.deterministic = True
    torch.manual_seed(0)
    models = Models().to(DEVICE)
    optimizer = torch.optim.AdamW(models.parameters(), lr=1e-3)

    for step in range(STEPS):
        batch = make_batch()
        if "--fault" in sys.argv and (name := SPOILED_AT_STEP.get(step)):
            spoiled = batch[name].clone()
            spoiled.view(-1)[:1] += 1000
            expect_assert(models, optimizer, batch | {name: spoiled})
        losses = train_step(models, optimizer, batch)
        if not all(0 < loss < 100 for loss in losses):
            sys.exit(f"step {step}: expected losses between 0 and 100, saw {losses}")
        print(f"step {step}: losses {losses}", flush=True)


if __name__ == "__main__":
    with sdpa_kernel(SDPBackend.MATH):
        main()
