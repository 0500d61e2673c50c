"""Makes an older tensor raise if a change to it is lost, and the program may take that change as done.

The library keeps the changes, with their stacks: see src/lost_work/in_place.hpp.
"""

import sys
from collections import defaultdict
from ctypes import POINTER, PYFUNCTYPE, Structure, c_bool, c_size_t, c_uint64
from types import CodeType, FrameType, FunctionType
from typing import Any, NamedTuple

import _unstick_tensors as tensors
from _unstick_moved_on import Position, Stack, has_moved_on, is_sum, sums_since
from _unstick_stale import lift, make_stale, stale_of

Levels = tuple[tuple[int, int, int], ...]  # Each frame, with its code and instruction, from the outermost.


class RawLevel(Structure):
    _fields_ = (("frame", c_uint64), ("code", c_uint64), ("instruction", c_uint64))


class RawStack(Structure):
    _fields_ = (("levels", POINTER(RawLevel)), ("depth", c_size_t))

    def copied(self) -> Levels:
        return tuple((each.frame, each.code, each.instruction) for each in self.levels[: self.depth][::-1])


Visit = PYFUNCTYPE(None, c_uint64, c_uint64, c_bool, POINTER(RawStack))


class Loss(NamedTuple):
    start: int
    time: int
    is_new: bool
    written: Levels
    stack: Levels
    error: Levels
    entered: Levels


def take_losses() -> list[Loss]:
    found = []

    def visit(start: int, time: int, is_new: bool, stacks: Any) -> None:
        found.append(Loss(start, time, is_new, *(each.copied() for each in stacks[:4])))

    if tensors.library.unstick_python_take_lost_changes(Visit(visit)) != 0:
        raise AssertionError("the lost changes to tensors can't be listed")
    return found


def code_by_address() -> dict[int, CodeType]:
    codes = [each.__code__ for each in tensors.live_objects(FunctionType)]
    for innermost in sys._current_frames().values():
        frame: FrameType | None = innermost
        while frame is not None:
            codes.append(frame.f_code)
            frame = frame.f_back
    return dict(zip(map(id, codes), codes, strict=True))


def read(levels: Levels, codes: dict[int, CodeType]) -> Stack:
    stack: Stack = []
    for frame, address, instruction in levels:
        # A comprehension or a local function that has returned lives on in its caller's code.
        local = (each for caller in stack for each in caller.code.co_consts if id(each) == address)
        if isinstance(code := codes.get(address) or next(local, None), CodeType):
            offset = (instruction - address - CodeType.__basicsize__) % 2**32
            stack.append(Position(frame, code, 2 * instruction if sys.version_info < (3, 11) else offset))
    # IPython's own loop and handler are not the program's.
    shells = [
        depth
        for depth, each in enumerate(stack)
        if each.is_in("/IPython/core/interactiveshell.py", "run_code")
    ]
    return stack[shells[-1] + 1 :] if shells else stack


def taken_as_done(told: list[Loss], losses: list[Loss]) -> set[int]:
    if not told:
        return set()
    codes = code_by_address()
    stacks = {each: read(each, codes) for each in {one for loss in losses for one in loss[3:]}}
    of_tensors = {(each.code, each.line) for each in {one for loss in losses for one in stacks[loss.stack]}}

    def is_done(loss: Loss) -> bool:
        change, error = stacks[loss.stack], stacks[loss.error]
        if has_moved_on(change, loss.time, error, stacks[loss.entered]):
            return True
        # A running total no longer agrees with a count that the host has gone on to keep.
        return is_sum(stacks[loss.written]) and not of_tensors >= set(sums_since(change, error))

    verdicts = {each: is_done(each) for each in {loss._replace(start=0) for loss in told}}
    return {each.start for each in told if verdicts[each._replace(start=0)]}


def judge(found: list[Any], looked_after: list[Any], losses: list[Loss], cause: str) -> list[Any]:
    """Returns the tensors that now raise. Those that are `looked_after` have rules of their own."""
    starts = {each.start for each in losses}
    starts -= set(map(tensors.address_of, tensors.all_storages(looked_after)))
    storages, views = {}, defaultdict(list)
    for each in found if starts else ():
        for storage in tensors.storages_of(each):
            stale = stale_of(storage)
            if (start := stale.start if stale else tensors.address_of(storage)) in starts:
                storages[start] = storage
                views[start].append(each)
    if not storages:
        return []
    done = taken_as_done([each for each in losses if each.error and each.start in storages], losses)
    untold = {each.start for each in losses if not each.error}
    new = {each.start for each in losses if not each.error and each.is_new}
    message = (
        f"{cause}. A change to it in place may not have run, and the program may have gone on. To have the "
        "error in time, wait for the GPU before you count the work as done, or use unstick.attempt"
    )
    for start, storage in storages.items():
        if start in done or start in new:
            make_stale(storage, views[start], start in done, message)
        elif start not in untold and (stale := stale_of(storage)) and not stale.is_final:
            lift(storage)
    return [each for start in done | new for each in views[start]]
