"""Train ResNet-50 with DDP and NCCL, for run.py: `job.py job_attempts` or `job.py job_restarts`.

Each starts two ranks on one GPU through torchrun, and one of them then meets a bad label.
"""

import math
import os
import subprocess
import sys
import tempfile
import time
from contextlib import nullcontext
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
BATCH, CLASSES = 32, 1000
WARM_UP_STEPS, TIMED_STEPS, FAULTS = 3, 12, 3
# Lets unstick finish what it does in the background.
SETTLE_S = 1.5


def say(name: str, since: float) -> None:
    if os.environ["RANK"] == "0":
        print(name, time.monotonic() - since, flush=True)


class Rank:
    def __init__(self) -> None:
        import torch
        import torchvision

        torch.distributed.init_process_group("nccl")
        self.torch = torch
        self.model = torch.nn.parallel.DistributedDataParallel(
            torchvision.models.resnet50(weights=None).cuda()
        )
        self.optimiser = torch.optim.SGD(self.model.parameters(), lr=1e-3, momentum=0.9)
        self.images = torch.randn(BATCH, 3, 224, 224, device="cuda")
        self.labels = torch.randint(CLASSES, (BATCH,), device="cuda")

    def step(self, around: Any, is_bad: bool = False) -> None:
        with around:
            self.optimiser.zero_grad()
            labels = self.labels + CLASSES if is_bad and os.environ["RANK"] == "1" else self.labels
            loss = self.torch.nn.functional.cross_entropy(self.model(self.images), labels)
            loss.backward()
            self.optimiser.step()
            if not math.isfinite(loss.item()):
                sys.exit(f"the loss is {loss.item()}")


def attempts(rank: Rank, _folder: Path) -> None:
    sys.path.insert(0, str(ROOT / "python"))
    import unstick

    def together() -> Any:
        return unstick.attempt(rank.model, rank.optimiser, group=rank.torch.distributed.group.WORLD)

    for _ in range(WARM_UP_STEPS):
        rank.step(together())
    for _ in range(TIMED_STEPS):
        for name, around in (("bare", nullcontext), ("in_attempt", together)):
            start = time.monotonic()
            rank.step(around())
            say(name, start)
    for _ in range(FAULTS):
        time.sleep(SETTLE_S)
        start = time.monotonic()
        try:
            rank.step(together(), is_bad=True)
        except unstick.Fault:
            rank.step(together())
            say("recover", start)


def restarts(rank: Rank, folder: Path) -> None:
    checkpoint = folder / "checkpoint"
    if checkpoint.exists():
        saved = rank.torch.load(checkpoint)
        rank.model.load_state_dict(saved["model"])
        rank.optimiser.load_state_dict(saved["optimiser"])
        rank.step(nullcontext())
        say("recover", float((folder / "fault").read_text()))
        return
    rank.step(nullcontext())
    if os.environ["RANK"] == "0":
        rank.torch.save(
            {"model": rank.model.state_dict(), "optimiser": rank.optimiser.state_dict()}, checkpoint
        )
    rank.step(nullcontext())
    if os.environ["RANK"] == "1":
        (folder / "fault").write_text(str(time.monotonic()))
    rank.step(nullcontext(), is_bad=True)


def main() -> None:
    workload = sys.argv[1]
    if len(sys.argv) == 2:
        torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
        # A restarted job must not find the first one's keys in the store.
        os.environ.update(TORCH_DISABLE_SHARE_RDZV_TCP_STORE="1", NCCL_SOCKET_IFNAME="lo", NCCL_NET="Socket")
        os.environ.pop("NCCL_DEBUG", None)
        with tempfile.TemporaryDirectory() as folder:
            most = f"--max-restarts={int(workload == 'job_restarts')}"
            sys.exit(subprocess.call([*torchrun, most, __file__, workload, folder]))
    # NCCL refuses two ranks on one GPU unless it takes them for two hosts.
    os.environ["NCCL_HOSTID"] = f"rank-{os.environ['RANK']}"
    rank = Rank()
    {"job_attempts": attempts, "job_restarts": restarts}[workload](rank, Path(sys.argv[2]))
    rank.torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main()
