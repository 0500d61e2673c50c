"""Keeps a skipped batch out of the weights, the optimiser, the gradients and the gradient scaler.

Python runs ahead of the GPU, so the host's half of dropped work has already happened. An optimiser's step
therefore waits first, and doesn't begin behind a fault. A checkpoint after each step and each backward pass
tells later whether a fault came during it.
"""

import itertools
import os
import sys
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from ctypes import CDLL, c_uint64, c_void_p
from typing import Any

import _unstick_tensors as tensors
import torch
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

# A thread that has run so many backward passes and no optimiser is not taken to be training.
MOST_PASSES_BEFORE_A_STEP = 64
# After so many steps in a row of one pass each, a loop is taken not to accumulate gradients.
SIMPLE_STEPS = 16

write_checkpoint = CDLL("libunstick.so.1", os.RTLD_NOLOAD).unstick_python_checkpoint
write_checkpoint.argtypes = (c_uint64, c_void_p)
write_checkpoint.restype = None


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


class Trainer:
    """What one thread has done."""

    def __init__(self) -> None:
        self.passes = 0
        self.passes_at_step = 0
        self.simple_steps = 0
        self.devices: set[int] = set()  # Of the optimisers that it has stepped.
        self.checkpoint = Checkpoint()
        self.is_in_pass = False
        self.has_lost_pass = False

    def must_wait_before_pass(self) -> bool:
        """Otherwise a micro-batch's error would come from a later one, and lose them both."""
        if not self.devices:
            return self.passes < MOST_PASSES_BEFORE_A_STEP
        return self.simple_steps < SIMPLE_STEPS or self.passes > self.passes_at_step


class Steps:
    """What one optimiser has done."""

    def __init__(self) -> None:
        self.trainer: Trainer | None = None
        self.passes_at_step = 0
        self.devices: set[int] = set()
        self.checkpoint = Checkpoint()
        self.is_updating = False
        # Gradients that a lost pass may have added to, and whether earlier passes had.
        self.damaged: list[tuple[Any, weakref.ref[Any]]] = []
        self.has_accumulated = False
        self.has_lost_sum = False

    def still_damaged(self) -> list[Any]:
        """Those that the program has not cleared since."""
        self.damaged = [
            (weight, gradient)
            for weight, gradient in self.damaged
            if (now := weight.grad) is not None and id(now) == id(gradient()) and now.any()
        ]
        return [weight.grad for weight, _ in self.damaged]


lock = threading.RLock()  # For a repair.
trainers: dict[int, Trainer] = {}
optimisers: weakref.WeakKeyDictionary[Any, Steps] = weakref.WeakKeyDictionary()
scalers: weakref.WeakSet[Any] = weakref.WeakSet()
errors = 0  # That calls have returned for lost work.
cause = ""
is_any_damaged = False


def own_trainer() -> Trainer:
    return trainers.get(threading.get_ident()) or trainers.setdefault(threading.get_ident(), Trainer())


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


def devices_of(some: Iterable[Any]) -> set[int]:
    """Empty during a capture, which a wait would end."""
    devices = {each.get_device() for each in some} - {-1}
    return devices if devices and not torch.cuda.is_current_stream_capturing() else set()


def wait(devices: set[int]) -> None:
    for each in devices:
        torch.cuda.current_stream(each).synchronize()


def clear_damaged(steps: Steps) -> bool:
    """True if there was anything to clear."""
    gradients = steps.still_damaged()
    for each in gradients:
        each.detach().zero_()
    steps.damaged = []
    return bool(gradients)


def begin_update(steps: Steps) -> None:
    wait(steps.devices)
    trainer = own_trainer()
    trainer.devices = trainer.devices | steps.devices
    is_simple = steps.trainer is trainer and trainer.passes - trainer.passes_at_step <= 1
    trainer.simple_steps = trainer.simple_steps + 1 if is_simple else 0
    steps.trainer = trainer
    steps.passes_at_step = trainer.passes_at_step = trainer.passes
    has_lost_sum, steps.has_lost_sum = steps.has_lost_sum, False
    if clear_damaged(steps) or has_lost_sum:
        raise RuntimeError(
            f"unstick: the gradients since the last step were lost to a CUDA error: {cause}. "
            "They have been cleared, and this step is not taken"
        )
    steps.is_updating = True


def before_step(optimiser: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> object:
    steps = steps_of(optimiser)
    steps.is_updating = False
    steps.devices = devices_of(weights_of(optimiser))
    if not steps.devices:
        return None
    closure = kwargs.get("closure", args[1] if len(args) > 1 else None)
    if not callable(closure):
        begin_update(steps)
        return None

    def waiting_closure(*own_args: object, **own_kwargs: object) -> object:
        loss = closure(*own_args, **own_kwargs)
        begin_update(steps)
        return loss

    if "closure" in kwargs:
        return args, kwargs | {"closure": waiting_closure}
    return (args[0], waiting_closure, *args[2:]), kwargs


def after_step(optimiser: Any, _args: object, _kwargs: object) -> None:
    steps = steps_of(optimiser)
    steps.checkpoint.write(steps.devices)
    steps.is_updating = False


def before_pass(trainer: Trainer, devices: set[int]) -> None:
    global is_any_damaged
    if trainer.must_wait_before_pass():
        wait(devices)
    if is_any_damaged:
        for _, steps in all_optimisers():
            if steps.trainer not in (None, trainer):
                continue
            if steps.has_accumulated:
                steps.still_damaged()
            else:
                clear_damaged(steps)
        is_any_damaged = any(steps.damaged for _, steps in all_optimisers())
    trainer.passes += 1


def run_pass(engine: Callable[..., object], outputs: Any, *args: object, **kwargs: object) -> object:
    devices = devices_of(tensors_in(outputs))
    if not devices or torch._C._current_graph_task_id() != -1:
        return engine(outputs, *args, **kwargs)
    trainer = own_trainer()
    devices |= trainer.devices
    accumulates = bool(kwargs.get("accumulate_grad"))
    if accumulates:
        before_pass(trainer, devices)
    errors_before = errors
    trainer.is_in_pass = True
    try:
        result = engine(outputs, *args, **kwargs)
        if accumulates:
            trainer.checkpoint.write(devices)
    finally:
        with lock:
            trainer.is_in_pass = False
            has_failed = errors != errors_before
            trainer.has_lost_pass |= has_failed and accumulates
        if has_failed:
            # The engine's thread may have had the error for this one, which must not fail the next batch.
            for each in devices:
                with suppress(RuntimeError):
                    wait({each})
            repair(is_first=False, must_scan=True, thread=threading.get_ident())
    if has_failed:
        raise RuntimeError(f"unstick: the backward pass was lost to a CUDA error: {cause}")
    return result


def is_in_attempt(optimiser: Any) -> bool:
    """`unstick.attempt` will then put its weights, gradients and state back."""
    return bool(getattr(optimiser, "_unstick_attempts", 0) > 0)


def poison_half_updated(optimiser: Any, steps: Steps) -> None:
    steps.is_updating = False
    if is_in_attempt(optimiser):
        return
    message = f"{cause}, during an optimiser's step. The weights may be half updated; load them again"
    weights = [each for each in weights_of(optimiser) if each.requires_grad]
    for each in weights + list(tensors_in(optimiser.state)):
        tensors.poison(each, message)


def drop_lost_pass(trainer: Trainer) -> None:
    global is_any_damaged
    for optimiser, steps in all_optimisers():
        if steps.trainer not in (None, trainer) or is_in_attempt(optimiser):
            continue
        has_accumulated = trainer.passes - (steps if steps.trainer else trainer).passes_at_step > 1
        steps.has_accumulated = has_accumulated or (steps.has_accumulated and bool(steps.damaged))
        steps.passes_at_step = trainer.passes
        steps.damaged = []
        for weight in weights_of(optimiser):
            if weight.grad is None:
                continue
            if weight.grad.layout == torch.strided:
                steps.damaged.append((weight, weakref.ref(weight.grad)))
            else:
                steps.has_lost_sum |= has_accumulated
                weight.grad = None
        is_any_damaged |= bool(steps.damaged)
    trainer.passes_at_step = trainer.passes
    trainer.has_lost_pass = False


def reset_scalers(failed: list[Trainer]) -> None:
    """A scaler that is left halfway through a batch would refuse every later one."""
    known = {id(each): (each, steps) for each, steps in all_optimisers()}
    for scaler in list(scalers):
        if any(
            map(
                tensors.is_poisoned,
                tensors_in([vars(scaler).get("_scale"), vars(scaler).get("_growth_tracker")]),
            )
        ):
            scaler._scale = scaler._growth_tracker = None
        states = vars(scaler).get("_per_optimizer_states", {})
        for key in [each for each in states if each in known]:
            optimiser, steps = known[key]
            if not any(steps.trainer in (None, each) for each in failed):
                continue
            # A fused step is passed its scale in these, and gradients must not be unscaled twice.
            vars(optimiser).pop("grad_scale", None)
            vars(optimiser).pop("found_inf", None)
            del states[key]
            for weight in weights_of(optimiser):
                weight.grad = None


def repair(is_first: bool, must_scan: bool, thread: int) -> None:
    """`thread` is getting an error. `is_first` if no thread has had one for this fault."""
    with lock:
        kinds = (torch.Tensor, torch.UntypedStorage, torch.optim.Optimizer, torch.amp.GradScaler)
        found = tensors.live_objects(*kinds) if must_scan else []
        scalers.update(each for each in found if isinstance(each, torch.amp.GradScaler))
        for each in found:
            if isinstance(each, torch.optim.Optimizer):
                steps_of(each)
        found = [
            each
            for each in found
            if isinstance(each, torch.Tensor | torch.UntypedStorage) and tensors.take_hold(each)
        ]

        failing = trainers.get(thread)
        whole: list[Any] = []
        for optimiser, steps in all_optimisers():
            is_cut_short = steps.is_updating and (is_first or steps.trainer is failing)
            if steps.checkpoint.was_lost() or is_cut_short:
                poison_half_updated(optimiser, steps)
            else:
                whole += tensors_in(getattr(optimiser, "state", {}))
        everyone = list(trainers.values())
        for each in everyone:
            each.has_lost_pass |= each.checkpoint.was_lost()
        # The engine changes gradients without the interpreter's lock. The end of its pass repairs again.
        is_engine_running = any(each.is_in_pass for each in everyone)
        with torch._C.DisableTorchFunction():
            weights = [each for optimiser, _ in all_optimisers() for each in weights_of(optimiser)]
            leaves = weights + [each for each in found if isinstance(each, torch.Tensor) and each.is_leaf]
            gradients = [] if is_engine_running else [each.grad for each in leaves if each.grad is not None]
        if not any(each.has_lost_pass for each in everyone):
            whole += gradients
        tensors.poison_lost(
            found + gradients, whole, f"{cause}. The work that was to make it may not have run"
        )
        if is_engine_running:
            return

        for weight in weights + [each for each in found if isinstance(each, torch.nn.Parameter)]:
            if weight.is_leaf and weight.grad is not None and tensors.is_poisoned(weight.grad):
                weight.grad = None
        failed = [each for each in everyone if each.has_lost_pass or each is failing]
        reset_scalers(failed)
        for each in everyone:
            if each.has_lost_pass:
                drop_lost_pass(each)


def record_error(its_cause: str) -> None:
    global cause, errors
    with lock:
        cause = its_cause
        errors += 1


def install() -> None:
    if "_engine_run_backward" not in torch.autograd.backward.__code__.co_names:
        raise AssertionError("its backward pass can't be followed")
    engine = torch.autograd._engine_run_backward
    uncompiled_pass = torch._disable_dynamo(run_pass)

    def run_backward(*args: object, **kwargs: object) -> object:
        # That decorator imports the compiler, which takes seconds.
        return (uncompiled_pass if "torch._dynamo" in sys.modules else run_pass)(engine, *args, **kwargs)

    torch.autograd._engine_run_backward = run_backward
    register_optimizer_step_pre_hook(torch._disable_dynamo(before_step))
    register_optimizer_step_post_hook(torch._disable_dynamo(after_step))
