"""What the library calls, each time on a new thread.

`install` and `search` return why the hooks don't work, or nothing.
"""

import sys
import threading
import weakref
from contextvars import Context
from ctypes import c_uint64
from traceback import walk_stack

import _unstick_ranks as ranks
import _unstick_repair as repair
import _unstick_stale as stale
import _unstick_tensors as tensors
import _unstick_training as training
import _unstick_try_blocks as try_blocks
import _unstick_updates as updates
import torch

MISSED_STEP = (
    "an optimiser's step began before unstick's hooks were in place "
    "(run torch.zeros(1, device='cuda') before that)"
)

lock = threading.Lock()
is_installed = False
endings: dict[int, object] = {}  # Of the tasks that are owed an error.


def test_allocator() -> None:
    has_had_report = tensors.library.unstick_python_has_had_report
    if has_had_report() or not torch.cuda.is_initialized():
        return
    backend = torch.cuda.get_allocator_backend()
    if backend not in ("native", "cudaMallocAsync"):
        raise AssertionError(f"it uses the allocator '{backend}'")
    devices = range(torch.cuda.device_count())
    # Another thread's first allocation may have ended meanwhile.
    if backend == "native" and any(map(torch.cuda.memory_allocated, devices)) and not has_had_report():
        raise AssertionError("its allocator reports no blocks")


def find_tasks() -> None:
    context = Context()
    if not context.run(tensors.library.unstick_python_find_context, c_uint64(id(context))):
        raise AssertionError("asyncio's tasks can't be told apart in this interpreter")


def forget_task(task: int) -> None:
    endings.pop(task, None)
    tensors.library.unstick_python_forget_task(c_uint64(task))


def follow_tasks(owed: set[int], objects: list[object]) -> None:
    """A task is known by the address of its context, which a later one may get."""
    live = {id(each): each for each in objects if id(each) in owed and isinstance(each, Context)}
    for task in owed:
        if task in live:
            endings[task] = weakref.ref(live[task], lambda _, task=task: forget_task(task))  # type: ignore[misc]
        else:
            forget_task(task)


def install() -> str:
    global is_installed
    try:
        with lock:
            test_allocator()
            if not is_installed:
                tensors.test_layout()
                updates.install()
                tensors.test_poison()
                stale.before_use[:] = [repair.judge_changes_again]
                find_tasks()
                training.install()
                ranks.note_rank()
                if training.is_any_thread_stepping():
                    return MISSED_STEP
            is_installed = True
    except Exception as error:
        return f"PyTorch {torch.__version__} fails unstick's self-test: {error}"
    return ""


def watch_try_blocks(thread: int) -> None:
    stack = [frame.f_code for frame, _ in walk_stack(sys._current_frames()[thread])]
    with lock:
        try_blocks.watch_stack(stack + try_blocks.take_kept_code())


def search(cause: bytes, is_first: bool, may_find: bool, thread: int, is_gloo: bool, owed: list[int]) -> str:
    if failure := install():
        return failure
    repair.record_error(cause.decode(errors="replace"))
    if is_first:
        ranks.watch_lost_tensors()
        ranks.watch_new_jobs()
    ranks.check_error(thread, is_gloo)
    new_tasks = set(owed) - set(endings)
    objects = tensors.live_objects(Context, *repair.KINDS) if is_first or may_find or new_tasks else []
    follow_tasks(new_tasks, objects)
    repair.repair(objects, is_first, thread)
    return ""
