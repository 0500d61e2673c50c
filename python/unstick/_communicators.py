"""Aborts the NCCL and gloo backends of process groups, and puts new ones in their place.

The groups themselves stay, so all that holds one goes on working. This rests on private parts of PyTorch.
"""

import functools
import itertools
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import torch
from torch import distributed

from ._errors import Error

# A group never lets go of a backend, and knows each by a number of one byte. PyTorch's own are below this.
FIRST_NUMBER = 16
MOST_REPLACEMENTS = 256 - FIRST_NUMBER
UNUSED_TAG = 0x756E73

next_numbers: dict[Any, Iterator[int]] = {}


def all_groups() -> dict[Any, Any]:
    """With their stores, in the order in which they were made."""
    return {group: store for group, (_, store) in list(distributed.distributed_c10d._world.pg_map.items())}


def is_within(group: Any, whole: Any) -> bool:
    ranks = distributed.get_process_group_ranks
    return group is whole or set(ranks(group)) <= set(ranks(whole))


@functools.cache
def count_transfers() -> Counter[str]:
    """Each group's sends and receives since the first call. NCCL's backend doesn't count them."""
    counts: Counter[str] = Counter()

    def counted(method: Callable[..., object]) -> Callable[..., object]:
        @functools.wraps(method)
        def transfer(group: Any, *args: object, **kwargs: object) -> object:
            counts[group.group_name] += 1
            return method(group, *args, **kwargs)

        return transfer

    for name in ("send", "recv", "recv_anysource"):
        setattr(distributed.ProcessGroup, name, counted(getattr(distributed.ProcessGroup, name)))
    return counts


def uses_of(groups: list[Any]) -> list[int]:
    """Numbers that rise with each collective, send and receive."""
    collectives = [each.backend._get_sequence_number_for_group() for each in Channel.all_of(groups)]
    return collectives + [count_transfers()[each.group_name] for each in groups]


@dataclass
class Channel:
    """One backend of a group, which may serve several kinds of device."""

    group: Any
    devices: list[Any]
    backend: Any

    @staticmethod
    def all_of(groups: list[Any]) -> list["Channel"]:
        found: dict[int, Channel] = {}
        for group in groups:
            for device in sorted(group._device_types, key=str):
                backend = group._get_backend(device)
                found.setdefault(id(backend), Channel(group, [], backend)).devices.append(device)
        return list(found.values())

    @property
    def is_gloo(self) -> bool:
        return isinstance(self.backend, distributed.ProcessGroupGloo)

    def check(self) -> None:
        if type(self.backend).__name__ not in ("ProcessGroupGloo", "ProcessGroupNCCL"):
            raise Error(
                f"an attempt can replace NCCL's and gloo's backends, but not a {type(self.backend).__name__}"
            )

    def try_out(self, gpu: int | None) -> int:
        """Returns a number that all ranks have chosen. NCCL connects now, since that can't be aborted."""
        number = torch.Generator().seed() >> 24
        total = torch.tensor([number], device="cpu" if self.is_gloo else torch.device("cuda", gpu))
        self.backend.allreduce([total]).wait()
        return int(total.item())

    def abort(self, was_used: bool) -> None:
        if not self.is_gloo:
            self.backend.abort()
            return
        # gloo has no such call, but a wait that times out closes all its connections. One for a peer that has
        # closed its own fails at once, and closes nothing.
        tags = range(UNUSED_TAG, UNUSED_TAG + len(self.backend.options._devices))
        for tag, peer in itertools.product(tags, set(range(self.group.size())) - {self.group.rank()}):
            with suppress(RuntimeError):
                self.backend.recv([torch.empty(1, device="cpu")], peer, tag).wait(timedelta(milliseconds=1))
        # This ends after all earlier collectives, which may have been copying their results.
        if was_used:
            with suppress(RuntimeError):
                self.backend.barrier().wait()

    def successor(self, store: Any) -> "Channel":
        old = self.backend.options
        options = type(old)()
        names = ("_devices", "_threads") if self.is_gloo else ("is_high_priority_stream", "config")
        for name in ("_timeout", "global_ranks_in_group", "group_name", *names):
            if hasattr(old, name):
                setattr(options, name, getattr(old, name))
        own_store = distributed.PrefixStore(f"{self.group.group_name}/{self.devices[0]}", store)
        backend = type(self.backend)(own_store, self.group.rank(), self.group.size(), options)
        return Channel(self.group, self.devices, backend)

    def install(self) -> None:
        number = next(next_numbers.setdefault(self.group, itertools.count(FIRST_NUMBER)))
        if number > 255:
            raise Error(f"PyTorch lets a group's backends be replaced only {MOST_REPLACEMENTS} times")
        for device in self.devices:
            self.group._register_backend(device, distributed.ProcessGroup.BackendType(number), self.backend)
