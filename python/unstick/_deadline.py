from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from numbers import Real

from ._abi import library
from ._errors import Fault, Timeout, check, failure_of
from ._losses import Watch


def in_seconds(length: object) -> float:
    if isinstance(length, timedelta):
        return length.total_seconds()
    if isinstance(length, bool) or not isinstance(length, Real):
        raise TypeError(
            f"the deadline must be a number of seconds or a timedelta, not {type(length).__name__}"
        )
    try:
        return float(length)
    except OverflowError:
        raise ValueError("the deadline must be from 1 ms to 1,000 h") from None


@contextmanager
def deadline(seconds: float | timedelta, all_threads: bool = False) -> Iterator[None]:
    """Ends any launch of the block that runs for longer than this, and raises Timeout.

    It covers this thread's launches, or with `all_threads` those of any thread, such as the ones that run
    PyTorch's backward pass. Leaving the block waits for the GPU. A fault in the block raises Fault.
    """
    length = in_seconds(seconds)
    if not isinstance(all_threads, bool):
        raise TypeError(f"all_threads must be a bool, not {type(all_threads).__name__}")

    watch = Watch()
    try:
        check(library.unstick_begin_deadline(length, all_threads))
    except KeyboardInterrupt:
        # It is raised as that call returns, which can take a while.
        library.unstick_end_deadline()
        raise
    try:
        yield
    except Exception as raised:
        failure = failure_of(library.unstick_end_deadline())
        # A wait in the block may have been told already, and have raised its own library's exception.
        if failure is None and not isinstance(raised, Fault | Timeout):
            failure = next(reversed(watch.losses()), None)
        if failure is None:
            raise
        raise failure from raised
    except BaseException:
        library.unstick_end_deadline()
        raise
    check(library.unstick_end_deadline())
