import functools
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import Context, ContextVar
from ctypes import byref, c_uint64
from datetime import timedelta
from numbers import Number

from ._abi import library
from ._deadline import in_seconds
from ._errors import Error, Fault, Timeout, Unprotected, check
from ._health import health
from ._losses import Watch, latest_loss
from ._snapshot import Snapshot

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
        snapshot.save(state)
    except Exception as raised:
        if failure := wait_for(watch):
            raise failure from raised
        raise
    if failure := wait_for(watch):
        raise failure


def put_back(snapshot: Snapshot, cause: BaseException) -> None:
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


@contextmanager
def attempt(*state: object, deadline: float | timedelta | None = None) -> Iterator[None]:
    """Runs the block, waits for its GPU work, and if anything fails puts `state` back as it was.

    `state` is PyTorch's tensors, modules, optimisers, scalers, schedulers and generators, CuPy's arrays, and
    containers of them. A fault raises Fault, and a launch that outlasts `deadline` raises Timeout.
    """
    seconds = None if deadline is None else in_seconds(deadline)
    if any(isinstance(each, Number | str | timedelta) for each in state):
        raise TypeError("a number or a text can't be put back; a deadline is given as deadline=SECONDS")
    follow_tasks()
    has_attempted.set(True)
    with Snapshot() as snapshot:
        save(snapshot, state)
        watch = Watch()
        errors_of_all = library.unstick_python_errors_of_all()
        raised: BaseException | None = None
        try:
            with task_deadline(seconds):
                yield
        except BaseException as exception:
            raised = exception
        try:
            failure = wait_for(watch)
        except KeyboardInterrupt as interrupt:
            raised, failure = interrupt, None
        if isinstance(raised, RuntimeError) and library.unstick_python_errors_of_all() != errors_of_all:
            failure = failure or latest_loss()  # A thread that the block was waiting for may have had it.
        if failure is not None and not watch.losses():
            failure.collateral = True  # The fault is from before the block.
        # An interrupt or a cancellation is never hidden, and an inner attempt has said all there is to say.
        if (
            failure is not None
            and isinstance(raised, Exception | None)
            and not isinstance(raised, Fault | Timeout)
        ):
            failure.__cause__, raised = raised, failure
        if raised is not None:
            put_back(snapshot, raised)
            try:
                raise raised
            finally:
                raised = failure = None  # Its traceback holds this frame, and with it the block's tensors.
