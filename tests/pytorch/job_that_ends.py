"""`job_that_ends.py BACKEND CASE`, under torchrun: rank 1 meets something that the job can't go on from."""

import io
import logging
import os
import sys
import tempfile
from contextlib import suppress

os.environ.update(NCCL_HOSTID=f"rank-{os.environ['RANK']}", NCCL_SOCKET_IFNAME="lo", NCCL_NET="Socket")

import torch
from common import gpu
from torch import distributed
from torch.nn.functional import embedding

BACKEND, CASE = sys.argv[1:]
IS_UNLUCKY = os.environ["RANK"] == "1"
BAD_STEP = 20 if CASE == "late" else 2


class Tagged(torch.nn.Module):
    """Its gradient is the step's number, so an average shows which steps were paired."""

    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(gpu.upload(torch.zeros(1)))
        self.table = gpu.upload(torch.arange(100.0)[:, None])

    def forward(self, ids):
        return (embedding(ids, self.table) * self.weight).sum()


def in_one_try(model, optimiser, ids):
    with suppress(RuntimeError):
        model(ids).backward()
        optimiser.step()
        return True


def leaving_out_the_pass(model, optimiser, ids):
    """The flag passes through the log, which the reading of the source takes to be harmless."""
    log, text = logging.Logger("steps"), io.StringIO()
    log.addHandler(logging.StreamHandler(text))
    loss = model(ids)
    with suppress(RuntimeError):
        gpu.synchronize()
        log.warning("good")
    if text.getvalue():
        loss.backward()
        optimiser.step()
        return True


def through_a_file(model, optimiser, ids):
    loss = model(ids)
    with tempfile.TemporaryFile(buffering=0) as file:
        descriptor = file.fileno()
        with suppress(RuntimeError):
            gpu.synchronize()
            os.write(descriptor, b"good")
        is_good = os.fstat(descriptor).st_size > 0
    if is_good:
        loss.backward()
        optimiser.step()
        return True


def add_up(weight):
    distributed.all_reduce(weight.grad)
    weight.grad /= 2


def by_hand(model, _optimiser, ids):
    try:
        model.weight.grad = embedding(ids, model.table)[0]
        model.weight.grad.item()
        add_up(model.weight)
        return True
    except RuntimeError:
        return False


def by_callback(model, _optimiser, ids, callbacks=(add_up,)):
    with suppress(RuntimeError):
        model.weight.grad = embedding(ids, model.table)[0]
        model.weight.grad.item()
        for each in callbacks:
            each(model.weight)
        return True


def by_flag(model, _optimiser, ids):
    try:
        model.weight.grad = embedding(ids, model.table)[0]
        is_good = model.weight.grad.item() >= 0
    except RuntimeError:
        is_good = False
    if is_good:
        add_up(model.weight)
    return is_good


def with_a_lost_input(model, optimiser, ids):
    with suppress(RuntimeError):
        ids = embedding(ids, model.module.table)[0].long()
        gpu.synchronize()
    return in_one_try(model, optimiser, ids)


def in_attempt(model, optimiser, ids):
    import unstick
    from unstick import _heartbeat

    _heartbeat.BETWEEN_BEATS, _heartbeat.PATIENCE = 0.1, 3
    try:
        with unstick.attempt(model, optimiser, group=distributed.group.WORLD):
            if CASE == "dies" and ids.item() == 1000:
                os._exit(0)
            model(ids).backward()
            optimiser.step()
    except unstick.Fault:
        return False
    except unstick.Error as error:
        sys.exit(f"rank {distributed.get_rank()} was told: {error}")
    return True


def main():
    distributed.init_process_group(BACKEND)
    tagged = Tagged()
    model = tagged if CASE.startswith("by_") else torch.nn.parallel.DistributedDataParallel(tagged)
    optimiser = torch.optim.SGD(model.parameters(), 0.1)
    steps = {
        "leaves_out": leaving_out_the_pass,
        "file": through_a_file,
        "by_hand": by_hand,
        "by_callback": by_callback,
        "by_flag": by_flag,
        "input": with_a_lost_input,
        "dies": in_attempt,
        "stuck": in_attempt,
    }
    for step in range(BAD_STEP + 3):
        optimiser.zero_grad()
        ids = gpu.upload(torch.tensor([1000 if IS_UNLUCKY and step == BAD_STEP else step]))
        if steps.get(CASE, in_one_try)(model, optimiser, ids):
            print(
                f"step {step} took the gradient of step {tagged.weight.grad.item():g}\n", end="", flush=True
            )


with gpu.this_thread():
    main()
