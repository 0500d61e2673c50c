"""Keeps a skipped batch out of the weights and the optimiser.

Python runs ahead of the GPU, so the host's half of dropped work has already happened. An optimiser's step
therefore waits first, and doesn't begin behind a fault.
"""

import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from traceback import walk_stack
from typing import Any

import _unstick_repair as repair
import _unstick_updates as updates
import torch
from _unstick_progress import (
    StepInGraph,
    Steps,
    Trainer,
    all_optimisers,
    has_hidden_steps,
    is_spoilt,
    leaves_behind,
    own_trainer,
    steps_of,
    tensors_in,
    weights_of,
)
from _unstick_tensors import library, live_objects
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook


def devices_of(some: Iterable[Any]) -> set[int]:
    """Empty during a capture, which a wait would end."""
    devices = {each.get_device() for each in some} - {-1}
    return devices if devices and not torch.cuda.is_current_stream_capturing() else set()


def wait(devices: set[int]) -> None:
    """A program that has asked PyTorch to refuse waits means its own."""
    strictness = torch._C._cuda_get_sync_debug_mode()
    try:
        if strictness:
            torch._C._cuda_set_sync_debug_mode(0)
        for each in devices:
            torch.cuda.current_stream(each).synchronize()
    finally:
        if strictness:
            torch._C._cuda_set_sync_debug_mode(strictness)


def clear_damaged(steps: Steps) -> bool:
    """True if there was anything to clear."""
    gradients = steps.still_damaged()
    for each in gradients:
        each.detach().zero_()
    steps.damaged = []
    return bool(gradients)


def begin_update(steps: Steps) -> None:
    if not steps.devices:
        steps.in_graph = steps.in_graph or StepInGraph()
        steps.in_graph.capture(is_updating=True)
        steps.is_being_captured = True
        return
    try:
        wait(steps.devices)
    except RuntimeError:
        steps.has_accumulated = steps.has_lost_sum = False  # This error is the one for the whole sum.
        raise
    trainer = own_trainer()
    if not trainer.devices:
        updates.end_rounds(trainer)
    trainer.devices = trainer.devices | steps.devices
    is_simple = steps.trainer is trainer and trainer.passes - trainer.passes_at_step <= 1
    trainer.simple_steps = trainer.simple_steps + 1 if is_simple else 0
    steps.trainer = trainer
    steps.passes_at_step = trainer.passes_at_step = trainer.passes
    has_lost_sum, steps.has_lost_sum = steps.has_lost_sum, False
    if clear_damaged(steps) or has_lost_sum:
        raise RuntimeError(
            f"unstick: the gradients since the last step were lost to a CUDA error: {repair.cause}. "
            "They have been cleared, and this step is not taken"
        )
    steps.is_updating = True


def before_step(optimiser: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> object:
    steps = steps_of(optimiser)
    steps.is_updating = steps.is_being_captured = False
    weights = weights_of(optimiser)
    steps.devices = devices_of(weights)
    if not steps.devices and all(each.get_device() < 0 for each in weights):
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
    if steps.is_being_captured and steps.in_graph:
        steps.in_graph.capture(is_updating=False)
    steps.checkpoint.write(steps.devices)
    steps.is_updating = False


def refuse_loose_gradients(trainer: Trainer, outputs: Any) -> None:
    """With no optimiser there is no telling whether earlier passes' sums were in them too."""
    loose, leaves = {id(each()) for each in trainer.loose}, leaves_behind(outputs)
    spoilt = [
        each.grad
        for each in leaves
        if each.grad is not None and id(each.grad) in loose and is_spoilt(each.grad)
    ]
    trainer.loose = []
    for each in spoilt:
        each.detach().zero_()
    # Beside an optimiser's weights, such leaves are those that the program leaves out of its training.
    optimised = {id(each) for optimiser, _ in all_optimisers() for each in weights_of(optimiser)}
    if spoilt and optimised.isdisjoint(map(id, leaves)):
        raise RuntimeError(
            f"unstick: the gradients held part of a pass that was lost to a CUDA error: {repair.cause}. "
            "They have been cleared, and this pass is not run"
        )


def before_pass(trainer: Trainer, devices: set[int], outputs: Any) -> None:
    if trainer.must_wait_before_pass():
        wait(devices)
    if trainer.loose:
        refuse_loose_gradients(trainer, outputs)
    if repair.is_any_damaged:
        for _, steps in all_optimisers():
            if steps.trainer not in (None, trainer):
                continue
            if steps.has_accumulated:
                steps.still_damaged()
            else:
                clear_damaged(steps)
        repair.is_any_damaged = any(steps.damaged for _, steps in all_optimisers())
    trainer.passes += 1


def run_pass(engine: Callable[..., object], outputs: Any, *args: object, **kwargs: object) -> object:
    devices = devices_of(tensors_in(outputs))
    if not devices or torch._C._current_graph_task_id() != -1:
        return engine(outputs, *args, **kwargs)
    trainer = own_trainer()
    devices |= trainer.devices
    accumulates = bool(kwargs.get("accumulate_grad"))
    if accumulates:
        before_pass(trainer, devices, outputs)
    elif not trainer.devices:
        wait(devices)  # For the last update by hand.
    updates.begin_round(trainer)
    errors_before = repair.errors
    trainer.is_in_pass = True
    try:
        library.unstick_python_begin_pass()
        result = engine(outputs, *args, **kwargs)
        if accumulates:
            trainer.checkpoint.write(devices)
    finally:
        has_run_extension = library.unstick_python_end_pass()
        with repair.lock:
            trainer.is_in_pass = False
            has_failed = repair.errors != errors_before
            trainer.has_lost_pass |= has_failed and accumulates
        if has_failed:
            # The engine's thread may have had the error for this one, which must not fail the next batch.
            library.unstick_python_record_error()
            for each in devices:
                with suppress(RuntimeError):
                    wait({each})
            repair.repair(live_objects(*repair.KINDS), is_first=False, thread=trainer.thread)
    if has_failed:
        raise RuntimeError(f"unstick: the backward pass was lost to a CUDA error: {repair.cause}")
    if trainer.must_wait_after_pass(has_run_extension):
        wait(devices)
    return result


def must_be_one_graph() -> bool:
    compiler = sys.modules["torch._dynamo.symbolic_convert"].InstructionTranslator.current_tx()
    is_whole = bool(compiler.one_graph or getattr(compiler, "error_on_graph_break", False))
    if is_whole:
        has_hidden_steps.set()
    return is_whole


# As `torch.compiler.assume_constant_result` does, which would import the compiler.
vars(must_be_one_graph)["_dynamo_marked_constant"] = True


def outside_graphs(hook: Callable[..., object]) -> Callable[..., object]:
    """The hook breaks a compiled step's graph, or is left out where that is forbidden."""
    uncompiled = torch._disable_dynamo(hook)

    def call(*args: object) -> object:
        return None if torch.compiler.is_dynamo_compiling() and must_be_one_graph() else uncompiled(*args)

    return call


def is_any_thread_stepping() -> bool:
    """With weights on the GPU."""
    wrapper = torch.optim.Optimizer.profile_hook_step(print).__code__
    frames = (frame for top in sys._current_frames().values() for frame, _ in walk_stack(top))
    optimisers = (frame.f_locals["args"][0] for frame in frames if frame.f_code is wrapper)
    return any(each.get_device() >= 0 for optimiser in optimisers for each in weights_of(optimiser))


def install() -> None:
    if "_engine_run_backward" not in torch.autograd.backward.__code__.co_names:
        raise AssertionError("its backward pass can't be followed")
    engine = torch.autograd._engine_run_backward
    uncompiled_pass = torch._disable_dynamo(run_pass)

    def run_backward(*args: object, **kwargs: object) -> object:
        # That decorator imports the compiler, which takes seconds.
        return (uncompiled_pass if "torch._dynamo" in sys.modules else run_pass)(engine, *args, **kwargs)

    torch.autograd._engine_run_backward = run_backward
    register_optimizer_step_pre_hook(outside_graphs(before_step))
    register_optimizer_step_post_hook(outside_graphs(after_step))
