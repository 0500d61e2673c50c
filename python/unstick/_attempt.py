import functools
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import Context, ContextVar
from ctypes import byref, c_uint64
from dataclasses import dataclass
from datetime import timedelta
from numbers import Number
from typing import TYPE_CHECKING, Any

from ._abi import library
from ._deadline import in_seconds
from ._errors import Error, Fault, Timeout, Unprotected, check
from ._health import health
from ._losses import Watch, latest_loss
from ._snapshot import Snapshot

if TYPE_CHECKING:
    from ._job import Job

# Other threads' faults may take the copies that put the state back.
MOST_TRIES = 100

# Setting this gives the thread a context, by which the library knows its launches.
has_attempted: ContextVar[bool] = ContextVar("has_attempted")


@functools.cache
def follow_tasks() -> None:
    context = Context()
    context.run(library.unstick_python_find_context, id(context))
    library.unstick_python_follow_tasks()


def wait_for(watch: Watch) -> Fault | Timeout | None:
    """Any fault since the watch began counts, since another task or thread may have been given its error."""
    status = library.unstick_python_wait_for_own()
    if losses := watch.losses():
        return next((each for each in reversed(losses) if not each.collateral), losses[-1])
    if watch.has_had_error():
        return latest_loss()
    check(status)
    return None


def save(snapshot: Snapshot, state: tuple[object, ...]) -> None:
    now = health()
    if now.state == "unprotected":
        raise Unprotected(str(now.reason))
    if now.state == "stuck":
        raise latest_loss()
    watch = Watch()
    # Before anything is saved, since a step from before the attempt can't be put back.
    if failure := wait_for(watch):
        raise failure
    if not state:
        return
    try:
        snapshot.take(state)
    except Exception as raised:
        if failure := wait_for(watch):
            raise failure from raised
        raise
    if failure := wait_for(watch):
        raise failure


def put_back(snapshot: Snapshot, cause: BaseException | None) -> None:
    for _ in range(MOST_TRIES):
        if health().state == "stuck":
            return  # Every use of the GPU fails now.
        watch = Watch()
        try:
            snapshot.restore()
        except Exception as raised:
            if wait_for(watch) is None:
                raise Error(f"the state could not be put back: {raised}") from cause
        else:
            if wait_for(watch) is None:
                return
    raise Error(f"the state could not be put back, since {MOST_TRIES} tries met faults") from cause


def job_for(group: object) -> "Job":
    if "torch.distributed" not in sys.modules:
        raise TypeError(f"group must be a process group of torch.distributed's, not {type(group).__name__}")
    from ._job import job_of

    return job_of(group)


@contextmanager
def task_deadline(seconds: float | None) -> Iterator[None]:
    task = c_uint64()
    try:
        if seconds is not None:
            check(library.unstick_python_begin_deadline(seconds, byref(task)))
        yield
    finally:
        if task.value:
            library.unstick_python_end_deadline(task)


class Block:
    """Runs the program's block, and finds what it must raise."""

    def __init__(self) -> None:
        self.watch = Watch()
        self.errors_of_all = library.unstick_python_errors_of_all()

    def finish(self, raised: BaseException | None) -> BaseException | None:
        try:
            failure = wait_for(self.watch)
        except BaseException as error:
            return error
        if isinstance(raised, RuntimeError) and library.unstick_python_errors_of_all() != self.errors_of_all:
            failure = failure or latest_loss()  # A thread that the block was waiting for may have had it.
        # An interrupt or a cancellation is never hidden, and an inner attempt has said all there is to say.
        if failure is None or not isinstance(raised, Exception | None) or isinstance(raised, Fault | Timeout):
            return raised
        if not self.watch.losses():
            failure.collateral = True  # The fault is from before the block.
        failure.__cause__ = raised
        return failure


@dataclass
class Given:
    """An attempt's state, as a job needs it. If the block has not run, nothing was saved."""

    state: tuple[object, ...]
    saved: Snapshot | None
    cause: BaseException | None

    @property
    def was_saved(self) -> bool:
        return self.saved is not None

    def restore(self) -> None:
        if self.saved is not None:
            put_back(self.saved, self.cause)

    def ddps(self) -> list[Any]:
        if self.saved is not None:
            return self.saved.ddps
        # The block may have been refused for what is in the state.
        with Snapshot() as search, suppress(TypeError, ValueError):
            search.save(self.state)
        return search.ddps


def conclude_together(job: "Job", given: Given) -> BaseException | None:
    """Returns what this rank must raise."""
    raised = given.cause
    is_own = isinstance(raised, Error) or not job.is_refused
    try:
        verdict = job.conclude(raised, given)
    except Error:
        if isinstance(raised, Exception | None):
            raise
        return raised
    if verdict is None or (raised is not None and is_own and not isinstance(raised, Fault | Timeout)):
        return raised
    verdict.__cause__ = raised
    return verdict


@contextmanager
def attempt(
    *state: object, deadline: float | timedelta | None = None, group: object = None
) -> Iterator[None]:
    """Runs the block, waits for its GPU work, and if anything fails puts `state` back as it was.

    `state` is PyTorch's tensors, modules, optimisers, scalers, schedulers and generators, CuPy's arrays, and
    containers of them. A fault raises Fault, and a launch that outlasts `deadline` raises Timeout.

    With a `group` of torch.distributed's, all its ranks make the attempt, and it fails on all or on none.
    """
    seconds = None if deadline is None else in_seconds(deadline)
    if any(isinstance(each, Number | str | timedelta) for each in state):
        raise TypeError("a number or a text can't be put back; a deadline is given as deadline=SECONDS")
    follow_tasks()
    has_attempted.set(True)
    job = None if group is None else job_for(group)
    with Snapshot() as snapshot:
        raised: BaseException | None = None
        block = None
        if job is not None:
            job.begin()
        try:
            save(snapshot, state)
            block = Block()
            with task_deadline(seconds):
                yield
        except BaseException as exception:
            raised = exception
        if block is not None:
            raised = block.finish(raised)
        if job is not None:
            raised = conclude_together(job, Given(state, snapshot if block else None, raised))
        elif raised is not None and block is not None:
            put_back(snapshot, raised)
        if raised is not None:
            try:
                raise raised
            finally:
                raised = None  # Its traceback holds this frame, and with it the block's tensors.
