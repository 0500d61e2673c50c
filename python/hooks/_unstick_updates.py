"""Finds the weights that a fault has left half updated, in a thread that trains with no optimiser.

The library keeps such a thread's changes to tensors by round: see src/lost_work/updates.hpp. Each backward
pass waits first, so only the latest round can be unfinished.
"""

import itertools
import sys
from contextlib import suppress
from ctypes import POINTER, PYFUNCTYPE, Structure, c_bool, c_char_p, c_uint, c_uint32, c_uint64
from typing import Any

import _unstick_tensors as tensors
import torch
from _unstick_foreign import Given, given_as, written_among
from _unstick_progress import Trainer
from _unstick_tensors import library

rounds = itertools.count(2)  # The first is the self-test's.
library.unstick_python_begin_round.argtypes = (c_uint64,)


class Change(Structure):
    _fields_ = (
        ("round", c_uint64),
        ("previous", c_uint64),
        ("count", c_uint32),
        ("previous_count", c_uint32),
        ("is_lost", c_bool),
        ("is_recent", c_bool),
        ("is_hidden", c_bool),
    )


Visit = PYFUNCTYPE(None, c_char_p, c_uint, POINTER(Change))


def begin_round(trainer: Trainer) -> None:
    """Before a backward pass of this thread's."""
    if not trainer.devices:
        trainer.round = next(rounds)
        library.unstick_python_begin_round(trainer.round)


def end_rounds(trainer: Trainer) -> None:
    """This thread has an optimiser after all."""
    trainer.round = 0
    library.unstick_python_begin_round(0)


def take_changes(storage: Any) -> dict[Given | None, Change]:
    found = {}

    def visit(kernel: bytes, parameter: int, change: Any) -> None:
        found[given_as(kernel, parameter)] = Change.from_buffer_copy(change.contents)

    if library.unstick_python_take_changes(c_uint64(tensors.address_of(storage)), Visit(visit)) != 0:
        raise AssertionError("the changes to weights can't be listed")
    return found


def changes_to(weights: list[Any]) -> list[tuple[Any, Change]]:
    """One that has had none gets an empty one."""
    placed = [(weight, storage) for weight in weights for storage in tensors.storages_of(weight)]
    taken = {key: take_changes(each) for key, each in {each._cdata: each for _, each in placed}.items()}
    writers = {None, *written_among({given for each in taken.values() for given in each if given})}
    return [
        (weight, change)
        for weight, storage in placed
        for change in [each for by, each in taken[storage._cdata].items() if by in writers] or [Change()]
    ]


def open_snapshots() -> list[Any]:
    return list(getattr(sys.modules.get("unstick._snapshot"), "open_snapshots", ()))


def is_in_attempt(state: object) -> bool:
    """`unstick.attempt` will then put that tensor or optimiser back."""
    return any(id(state) in each.seen for each in open_snapshots())


def saved_by_attempts() -> list[Any]:
    seen = (each for snapshot in open_snapshots() for each in list(snapshot.seen.values()))
    return [each for each in seen if isinstance(each, torch.Tensor)]


def left_out(changed: list[tuple[Any, Change]], changes: list[tuple[Any, Change]]) -> list[Any]:
    """Of an update that was under way: the weights that have had fewer changes than the last one made.

    A first update is taken to be of all the weights of one type that have gradients.
    """
    recent = [(weight, each) for weight, each in changed if each.is_recent]
    before = {each.previous for _, each in recent} - {0}
    kinds = {type(weight) for weight, each in recent if not each.previous and weight.grad is not None}
    return [weight for weight, each in recent if each.count < each.previous_count] + [
        weight
        for weight, each in changes
        if each.round in before or (not each.round and type(weight) in kinds and weight.grad is not None)
    ]


def half_updated(weights: list[Any], trainers: list[Trainer], failing: Trainer | None) -> list[Any]:
    """`failing` is getting an error, which may be cutting its update short."""
    changes = changes_to(weights)
    found = []
    for trainer in (each for each in trainers if each.round):
        changed = [(weight, each) for weight, each in changes if each.round == trainer.round]
        left = left_out(changed, changes) if trainer is failing else []
        if left or any(each.is_lost or each.is_hidden for _, each in changed):
            found += [weight for weight, _ in changed] + left
    return [each for each in found if not is_in_attempt(each)]


def is_change_reported(probe: Any) -> bool:
    library.unstick_python_begin_round(1)
    with torch.inference_mode(probe.is_inference()):
        probe.add_(1)
    library.unstick_python_begin_round(0)
    # Each is reported ahead of its operation. Outside inference mode, the count must follow that.
    change = take_changes(probe.untyped_storage()).get(None, Change())
    return bool(change.round and change.is_hidden == probe.is_inference())


def is_list_reported(probe: Any) -> bool:
    """The GPU's function refuses lists of different lengths before it looks at their device."""
    on_gpu = torch._C.DispatchKeySet(torch._C.DispatchKey.CUDA)
    library.unstick_python_begin_round(1)
    with suppress(RuntimeError, ValueError):
        torch.ops.aten._foreach_add_.List.redispatch(on_gpu, [probe], [])
    library.unstick_python_begin_round(0)
    return bool(take_changes(probe.untyped_storage())[None].is_hidden)


def install() -> None:
    probes = [torch.zeros(1, device="cpu")]
    with torch.inference_mode():
        probes.append(torch.zeros(1, device="cpu"))
    if library.unstick_python_watch_changes() != 0 or not all(map(is_change_reported, probes)):
        raise AssertionError("its changes to tensors can't be followed")
    if not is_list_reported(probes[0]):
        raise AssertionError("its changes to lists of tensors can't be followed")
