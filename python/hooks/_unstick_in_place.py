"""Makes an older tensor raise if a change to it is lost, and the program may take that change as done.

The library keeps the changes, with their stacks: see src/lost_work/in_place.hpp.
"""

import struct
import sys
from collections import defaultdict
from ctypes import (
    POINTER,
    PYFUNCTYPE,
    Structure,
    c_bool,
    c_char_p,
    c_size_t,
    c_uint,
    c_uint64,
    c_void_p,
    string_at,
)
from types import CodeType, FrameType, FunctionType
from typing import Any, NamedTuple

import _unstick_tensors as tensors
from _unstick_foreign import Given, given_as, written_among
from _unstick_moved_on import Position, Stack, has_moved_on, is_sum, lines_of_changes, sums_since
from _unstick_progress import tensors_in
from _unstick_stale import lift, make_stale, stale_of
from _unstick_try_blocks import latest_watch_before

LEVEL = struct.Struct("3Q")  # A frame, its code and its instruction.


class RawStack(Structure):
    _fields_ = (("levels", c_void_p), ("depth", c_size_t))


Visit = PYFUNCTYPE(None, c_uint64, c_uint64, c_bool, c_bool, c_char_p, c_uint, POINTER(RawStack))


class Story(NamedTuple):
    """All that a verdict depends on. Each stack is its levels, from the innermost."""

    time: int
    written: bytes
    stack: bytes
    error: bytes
    entered: bytes


class Loss(NamedTuple):
    start: int
    is_new: bool
    is_in_round: bool
    parameter: Given | None  # Of a kernel from outside PyTorch.
    story: Story


def start_of(storage: Any) -> int:
    return stale.start if (stale := stale_of(storage)) else tensors.address_of(storage)


def starts_of(some: object) -> set[int]:
    return set(map(start_of, tensors.all_storages(list(tensors_in(some)))))


def take_losses() -> list[Loss]:
    found = []

    def visit(
        start: int, time: int, is_new: bool, is_in_round: bool, kernel: bytes, parameter: int, stacks: Any
    ) -> None:
        levels = (string_at(each.levels, each.depth * LEVEL.size) for each in stacks[:4])
        story = Story(latest_watch_before(time), *levels)
        found.append(Loss(start, is_new, is_in_round, given_as(kernel, parameter), story))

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


def read(levels: bytes, codes: dict[int, CodeType]) -> Stack:
    stack: Stack = []
    for frame, address, instruction in reversed(list(LEVEL.iter_unpack(levels))):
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
    stories = {each.story for each in losses}
    stacks = {each: read(each, codes) for each in {one for story in stories for one in story[1:]}}
    of_tensors = lines_of_changes(stacks[each.stack] for each in stories)

    def is_done(story: Story) -> bool:
        change, error = stacks[story.stack], stacks[story.error]
        if has_moved_on(change, story.time, error, stacks[story.entered], of_tensors):
            return True
        # A running total no longer agrees with a count that the host has gone on to keep.
        return is_sum(stacks[story.written]) and not of_tensors >= set(sums_since(change, error))

    done = set(filter(is_done, {each.story for each in told}))
    return {each.start for each in told if each.story in done}


def without_reads(losses: list[Loss]) -> list[Loss]:
    written = written_among({each.parameter for each in losses if each.parameter})
    return [each for each in losses if not each.parameter or each.parameter in written]


def judge(
    found: list[Any], looked_after: set[int], by_hand: set[int], losses: list[Loss], cause: str
) -> list[Any]:
    """Returns the tensors that now raise. Those that are `looked_after` have rules of their own.

    So has an update of the weights that are trained `by_hand`, but those rules don't hear of a replay.
    """
    updates = {each for each in losses if each.is_in_round and each.start in by_hand}
    replayed = {each for each in updates if each.story.written != each.story.stack}
    judged = [each for each in set(losses) - (updates - replayed) if each.start not in looked_after]
    starts = {each.start for each in judged}
    storages, views = {}, defaultdict(list)
    for each in found if starts else ():
        for storage in tensors.storages_of(each):
            if (start := start_of(storage)) in starts:
                storages[start] = storage
                views[start].append(each)
    if not storages:
        return []
    changes = without_reads([each for each in judged if each.start in storages])
    done = taken_as_done([each for each in changes if each.story.error], losses)
    done |= {each.start for each in changes if each in replayed}
    untold = {each.start for each in changes if not each.story.error}
    new = {each.start for each in changes if not each.story.error and each.is_new}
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
