"""Makes an older tensor raise if a change to it is lost, and the program has taken that change as done.

The library keeps the changes, with their stacks: see src/lost_work/in_place.hpp.
"""

import sys
from ctypes import POINTER, PYFUNCTYPE, Structure, c_bool, c_size_t, c_uint64
from types import AsyncGeneratorType, CodeType, CoroutineType, FrameType, FunctionType, GeneratorType
from typing import Any, NamedTuple

import _unstick_tensors as tensors
import torch
from _unstick_moved_on import Position, Stack, has_moved_on, is_sum, sums_since
from _unstick_tensors import library

FRAME_OF = {CoroutineType: "cr_frame", GeneratorType: "gi_frame", AsyncGeneratorType: "ag_frame"}
IS_PYTHON_3_10 = sys.version_info < (3, 11)
Level = tuple[int, int, int]


class RawLevel(Structure):
    _fields_ = (("frame", c_uint64), ("code", c_uint64), ("instruction", c_uint64))


class RawStack(Structure):
    _fields_ = (("levels", POINTER(RawLevel)), ("depth", c_size_t))

    def copied(self) -> list[Level]:
        return [(each.frame, each.code, each.instruction) for each in self.levels[: self.depth][::-1]]


Visit = PYFUNCTYPE(None, c_uint64, c_uint64, c_bool, POINTER(RawStack))


class Loss(NamedTuple):
    thread: int
    start: int
    is_ahead: bool
    written: list[Level]
    stack: list[Level]
    repeat: list[Level]


def all_losses() -> list[Loss]:
    found = []

    def visit(thread: int, start: int, is_ahead: bool, stacks: Any) -> None:
        found.append(Loss(thread, start, is_ahead, *(each.copied() for each in stacks[:3])))

    if library.unstick_python_visit_lost_changes(Visit(visit)) != 0:
        raise AssertionError("the lost changes to tensors can't be listed")
    return found


def stack_of(frame: FrameType | None) -> Stack:
    stack = []
    while frame is not None:
        stack.append(Position(frame.f_code, frame.f_lasti))
        frame = frame.f_back
    return stack[::-1]


def frame_at(address: int, resumable: Any) -> FrameType | None:
    """Since CPython 3.11, a coroutine or a generator has its frame inside it."""
    if not IS_PYTHON_3_10 and not 0 <= address - id(resumable) < resumable.__sizeof__():
        return None
    frame: FrameType | None = getattr(resumable, FRAME_OF[type(resumable)])
    return frame if not IS_PYTHON_3_10 or id(frame) == address else None


class Program:
    """Its code and its frames, by the addresses that the library knows."""

    def __init__(self) -> None:
        self.stacks = {thread: stack_of(frame) for thread, frame in sys._current_frames().items()}
        objects = tensors.live_objects(FunctionType, *FRAME_OF)
        self.resumable = [each for each in objects if type(each) in FRAME_OF]
        codes = [each.__code__ for each in objects if type(each) is FunctionType]
        codes += (each.code for stack in self.stacks.values() for each in stack)
        self.codes = dict(zip(map(id, codes), codes, strict=True))

    def code_at(self, address: int, caller: Stack) -> CodeType | None:
        """A comprehension or a local function that has returned lives on in its caller's code."""
        local = (each for one in caller for each in one.code.co_consts if id(each) == address)
        found = self.codes.get(address) or next(local, None)
        return found if isinstance(found, CodeType) else None

    def read(self, levels: list[Level]) -> Stack:
        stack: Stack = []
        for _, address, instruction in levels:
            if code := self.code_at(address, stack):
                offset = (instruction - address - CodeType.__basicsize__) % 2**32
                stack.append(Position(code, 2 * instruction if IS_PYTHON_3_10 else offset))
        return stack

    def suspended_at(self, levels: list[Level]) -> Stack:
        """The present stack of the coroutine or generator that had these frames, if it waits to go on."""
        frames = [
            (depth, frame)
            for depth, (address, code, _) in enumerate(levels)
            for each in self.resumable
            if (frame := frame_at(address, each)) and id(frame.f_code) == code and frame.f_back is None
        ]
        if not frames:
            return []
        return self.read(levels[: frames[0][0]]) + [Position(each.f_code, each.f_lasti) for _, each in frames]

    def takes_as_done(self, loss: Loss, of_tensors: set[tuple[CodeType, int]]) -> bool:
        change = self.read(loss.stack)
        error = self.suspended_at(loss.stack) or self.stacks.get(loss.thread, [])
        if has_moved_on(change, loss.is_ahead, self.read(loss.repeat), error):
            return True
        # A running total no longer agrees with a count that the host has gone on to keep.
        return is_sum(self.read(loss.written)) and not of_tensors >= set(sums_since(change, error))


def overwrites_all(function: Any, args: Any) -> bool:
    name, tensor = getattr(function, "__name__", ""), args[0] if args else None
    if not isinstance(tensor, StaleTensor) or any(each is tensor for each in args[1:]):
        return False
    is_whole = name == "__setitem__" and (
        args[1] is ... or (type(args[1]) is slice and args[1] == slice(None))
    )
    covers = 0 not in tensor.stride() and tensor.nbytes == tensor.untyped_storage().nbytes()
    return bool((is_whole or name in ("zero_", "fill_", "copy_")) and covers)


class StaleTensor(torch.Tensor):  # type: ignore[misc]
    """It serves again once it is overwritten, as a cache or a graph's input is before each use."""

    @classmethod
    def __torch_function__(cls, function: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with torch._C.DisableTorchFunctionSubclass():
            if not overwrites_all(function, args):
                return function(*args, **(kwargs or {}))
            with tensors.lifting_poison(args[0], vars(args[0])["_unstick_flags"]):
                result = function(*args, **(kwargs or {}))
            args[0].__class__ = torch.Tensor
            del vars(args[0])["_unstick_flags"]
            return result


def poison_stale(found: list[Any], looked_after: list[Any], losses: list[Loss], cause: str) -> list[Any]:
    """Returns them. Those that are `looked_after` have rules of their own."""
    starts = {each.start for each in losses} - set(
        map(tensors.address_of, tensors.all_storages(looked_after))
    )
    if not starts:
        return []
    placed = [(each, tensors.address_of(storage)) for each in found for storage in tensors.storages_of(each)]
    starts &= {address for _, address in placed}
    if not starts:
        return []
    program = Program()
    of_tensors = {(each.code, each.line) for loss in losses for each in program.read(loss.stack)}
    stale = {
        each.start for each in losses if each.start in starts and program.takes_as_done(each, of_tensors)
    }
    chosen = [each for each, address in placed if address in stale]
    for each in chosen:
        if type(each) is torch.Tensor and each.layout == torch.strided:
            vars(each)["_unstick_flags"] = tensors.flags_of(each).value
            each.__class__ = StaleTensor
    message = (
        f"{cause}. A change to it in place may not have run, and the program had gone on. To have the error "
        "in time, wait for the GPU before you count the work as done"
    )
    for each in chosen:
        tensors.poison(each, message)
    return chosen
