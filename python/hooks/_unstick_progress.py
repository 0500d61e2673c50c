"""How far each thread's backward passes and each optimiser's steps have come.

A checkpoint after each step and each pass tells later whether a fault came during it.
"""

import itertools
import sys
import threading
import weakref
from collections.abc import Iterator
from ctypes import CDLL, c_uint32, c_uint64, c_void_p
from typing import Any

import _unstick_tensors as tensors
import torch

# After so many steps in a row of one pass each, a loop is taken not to accumulate gradients.
SIMPLE_STEPS = 16

library = tensors.open_library(CDLL)
library.unstick_python_new_word.restype = c_uint64
library.cuStreamWriteValue32_v2.argtypes = (c_void_p, c_uint64, c_uint32, c_uint32)
write_checkpoint = library.unstick_python_checkpoint
write_checkpoint.argtypes = (c_uint64, c_void_p)
write_checkpoint.restype = None


def doubt(gradient: Any) -> weakref.ref[Any]:
    vars(gradient).pop("_unstick_is_put_back", None)
    return weakref.ref(gradient)


def is_spoilt(gradient: Any) -> bool:
    """For one that was doubted. The program may have cleared it since, or an attempt have put it back."""
    own_part = getattr(gradient, "_local_tensor", gradient)  # To ask a `DTensor` would be a collective.
    return "_unstick_is_put_back" not in vars(gradient) and bool(own_part.any())


class Checkpoint:
    """Its keys are numbers that no memory has as its address, one for each device."""

    first_keys = itertools.count(1 << 63, 256)

    def __init__(self) -> None:
        self.first_key = next(self.first_keys)
        self.devices: set[int] = set()

    def write(self, devices: set[int]) -> None:
        self.devices = devices
        for each in devices:
            with torch.cuda.device(each):
                write_checkpoint(self.first_key + each, torch.cuda.current_stream(each).cuda_stream)

    def was_lost(self) -> bool:
        return sum(tensors.verdict_at(self.first_key + each) for each in self.devices) > 0


class StepInGraph:
    """A word that a graph sets before an optimiser's step, and clears after it."""

    def __init__(self) -> None:
        self.address = library.unstick_python_new_word()
        self.began_at = 0

    def capture(self, is_updating: bool) -> None:
        if is_updating:
            self.began_at = tensors.tick()
        else:
            library.unstick_python_forget_captured(c_uint64(self.began_at))
        stream = torch.cuda.current_stream().cuda_stream
        if error := library.cuStreamWriteValue32_v2(stream, self.address, is_updating, 0):
            raise RuntimeError(
                f"unstick: the optimiser's step can't be marked in the graph: CUDA error {error}"
            )

    def take_cut_short(self) -> bool:
        word = c_uint32.from_address(self.address)
        was_set, word.value = word.value, 0
        return bool(was_set)


class Trainer:
    """What one thread has done."""

    def __init__(self) -> None:
        self.thread = threading.get_ident()
        self.passes = 0
        self.passes_at_step = 0
        self.simple_steps = 0
        self.devices: set[int] = set()  # Of the optimisers that it has stepped.
        self.checkpoint = Checkpoint()
        self.is_in_pass = False
        self.has_lost_pass = False
        self.round = 0  # Of its updates by hand, if it has no optimiser.
        # Gradients of no optimiser's, which a lost pass may have added to.
        self.loose: list[weakref.ref[Any]] = []

    def is_in_step(self) -> bool:
        """No hook is called after a step that raises."""
        frame = sys._current_frames().get(self.thread)
        while frame is not None and frame.f_code.co_filename != sys.modules["torch.optim.optimizer"].__file__:
            frame = frame.f_back
        return frame is not None

    def must_wait_before_pass(self) -> bool:
        """Otherwise a micro-batch's error would come from a later one, and lose them both."""
        return self.simple_steps < SIMPLE_STEPS or self.passes > self.passes_at_step

    def must_wait_after_pass(self, has_run_extension: bool) -> bool:
        """No step's wait may follow. A later error would fail an update by hand, or an extension's inputs."""
        return not self.devices or (has_run_extension and self.simple_steps < SIMPLE_STEPS)


class Steps:
    """What one optimiser has done."""

    def __init__(self) -> None:
        self.trainer: Trainer | None = None
        self.passes_at_step = 0
        self.devices: set[int] = set()
        self.checkpoint = Checkpoint()
        self.is_updating = False
        self.in_graph: StepInGraph | None = None
        self.is_being_captured = False
        # Gradients that a lost pass may have added to, and whether earlier passes had.
        self.damaged: list[tuple[Any, weakref.ref[Any]]] = []
        self.has_accumulated = False
        self.has_lost_sum = False

    def still_damaged(self) -> list[Any]:
        """Those that the program has not cleared since."""
        self.damaged = [
            (weight, gradient)
            for weight, gradient in self.damaged
            if (now := weight.grad) is not None and id(now) == id(gradient()) and is_spoilt(now)
        ]
        return [weight.grad for weight, _ in self.damaged]


trainers: dict[int, Trainer] = {}
own = threading.local()
# Whether a step has been compiled with no hooks around it.
has_hidden_steps = threading.Event()
optimisers: weakref.WeakKeyDictionary[Any, Steps] = weakref.WeakKeyDictionary()


def own_trainer() -> Trainer:
    """A thread may have the number of one that has ended, whose last work may yet turn out to be lost."""
    if not hasattr(own, "trainer"):
        if ended := trainers.get(threading.get_ident()):
            trainers[-ended.thread] = ended  # A thread's first pass waits, so one is enough.
        own.trainer = trainers[threading.get_ident()] = Trainer()
    trainer: Trainer = own.trainer
    return trainer


def steps_of(optimiser: Any) -> Steps:
    return optimisers.get(optimiser) or optimisers.setdefault(optimiser, Steps())


def all_optimisers() -> list[tuple[Any, Steps]]:
    """Another thread may add one meanwhile."""
    return [
        (each, optimisers[each]) for reference in optimisers.keyrefs() if (each := reference()) is not None
    ]


def weights_of(optimiser: Any) -> list[Any]:
    # One that is still being made has no groups.
    return [each for group in getattr(optimiser, "param_groups", ()) for each in group["params"]]


def tensors_in(value: object) -> Iterator[Any]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, dict | list | tuple):
        for each in list(value.values() if isinstance(value, dict) else value):
            yield from tensors_in(each)


def leaves_behind(outputs: Any) -> list[Any]:
    seen, due = set(), [each.grad_fn for each in tensors_in(outputs)]
    while due:
        if (node := due.pop()) is not None and node not in seen:
            seen.add(node)
            due += (each for each, _ in node.next_functions)
    return [each.variable for each in seen if type(each).__name__ == "AccumulateGrad"]
