"""Keeps a rank from falling out of step with the others.

Ranks pair their collectives only by order. One that skips a collective, or an optimiser's step, would go on
to mix different steps or weights, and nothing would say so. So unless an attempt has the ranks agree, an
error that may make this rank skip one is left sticky, as it is in plain CUDA.
"""

import sys
import threading
from functools import cache
from types import FrameType, ModuleType
from typing import Any

import _unstick_tensors as tensors
import torch
import torch.distributed
from _unstick_progress import all_optimisers, leaves_behind, library, trainers, weights_of
from _unstick_sources import SOURCES

DDP = torch.nn.parallel.DistributedDataParallel
ADVICE = "For all ranks to skip a step together, put it in unstick.attempt(..., group=...)"

loading = threading.Lock()


def is_one_of_several() -> bool:
    distributed = torch.distributed
    return bool(
        distributed.is_available() and distributed.is_initialized() and distributed.get_world_size() > 1
    )


def note_rank() -> None:
    if is_one_of_several():
        library.unstick_python_set_rank(torch.distributed.get_rank())


def is_on_its_own() -> bool:
    return is_one_of_several() and not library.unstick_python_is_agreeing()


def give_up(why: str) -> None:
    library.unstick_python_give_up(f"{why}. {ADVICE}".encode())


def would_skip_collective(frame: FrameType | None) -> bool:
    """Few programs need the analysis, so its modules are compiled only now."""
    with loading:
        for name in (each for each in SOURCES if each not in sys.modules):
            module = ModuleType(name)
            exec(compile(SOURCES[name], f"<{name}>", "exec"), vars(module))
            sys.modules[name] = module
    return bool(sys.modules["_unstick_skipped"].would_skip_collective(frame))


def watch_lost_tensors() -> None:
    if is_one_of_several():
        tensors.before_refused_pass[:] = [check_refused_pass]
        if not library.unstick_python_judge_refusals():
            raise AssertionError("the errors of lost tensors can't be followed")


@cache
def watch_new_jobs() -> None:
    """A process may join one after a fault, and still hold lost tensors."""
    if not torch.distributed.is_available():
        return
    c10d = torch.distributed.distributed_c10d
    set_default_group = c10d._update_default_pg

    def set_and_watch(group: Any) -> None:
        set_default_group(group)
        watch_lost_tensors()

    c10d._update_default_pg = set_and_watch  # type: ignore[assignment, unused-ignore]


def check_error(thread: int, is_gloo: bool) -> None:
    """That thread is about to be given an error."""
    note_rank()
    has_foreign_loss = library.unstick_python_take_foreign_loss()
    if not is_on_its_own():
        return
    if is_gloo or library.unstick_python_has_lost_collective():
        give_up("this rank has lost a collective that the others have made")
    elif has_foreign_loss:
        give_up("this rank may have lost a kernel from outside PyTorch, whose writes the others have made")
    elif library.unstick_python_has_lost_changes():
        give_up("this rank has lost a change to an older tensor, which the others have made")
    elif any(each.is_in_pass for each in list(trainers.values())) or would_skip_collective(
        sys._current_frames().get(thread)
    ):
        give_up("this rank might skip a collective or a step that the others make")


def check_refusal(thread: int, is_gloo: bool) -> None:
    """The error of using a lost tensor makes the rank skip things too. The hooks' own tries don't count."""
    frame = sys._current_frames().get(thread)
    if frame is None or frame.f_globals is not vars(tensors):
        check_error(thread, is_gloo)


def check_refused_pass() -> None:
    if is_on_its_own():
        give_up("this rank can't make a backward pass that the others make")


def collectives_so_far() -> int:
    groups = list(torch.distributed.distributed_c10d._world.pg_map)
    backends = [group._get_backend(each) for group in groups for each in group._device_types]
    return sum(each._get_sequence_number_for_group() for each in backends)


def check_lost(lost: list[Any]) -> None:
    """No backward pass may be lost, and that of a lost loss may be left out only if the ranks have spoken."""
    if not is_on_its_own():
        return
    if any(each.has_lost_pass for each in list(trainers.values())):
        give_up("this rank has lost a backward pass that the others have made")
    trained = {id(each) for optimiser, _ in all_optimisers() for each in weights_of(optimiser)}
    if trained.isdisjoint(map(id, leaves_behind(lost))):
        return
    before = collectives_so_far()

    def check_next_pass(_module: object, _inputs: object) -> None:
        if not torch.is_grad_enabled():
            return
        hook.remove()
        if is_on_its_own() and collectives_so_far() == before:
            why = "this rank has left out a backward pass, and the others have not been told"
            give_up(why)
            raise RuntimeError(f"unstick: {why}. {ADVICE}")

    hook = torch.nn.modules.module.register_module_forward_pre_hook(check_next_pass)


def reset_lone_reducers(objects: list[Any]) -> None:
    """One that is left halfway through a backward pass would refuse every later batch."""
    for each in objects:
        if isinstance(each, DDP) and "reducer" in vars(each) and each.process_group.size() == 1:
            each.reducer._reset_state()
