from ._abi import Status, decode, library
from ._events import Event, event_at


class Error(RuntimeError):
    """The base of unstick's exceptions. `event` is the event behind it, if there is one."""

    ranks: tuple[int, ...] = ()
    """From an attempt with a group: the global ranks that failed. `event` is the first one's."""

    def __init__(self, message: str, event: Event | None = None) -> None:
        super().__init__(message)
        self.event = event


class Fault(Error):  # noqa: N818
    """A kernel faulted, and the unfinished work was lost."""

    collateral: bool = False
    """From an attempt: another thread's or task's kernel is among the suspects, so a retry is right."""


class Timeout(Error):  # noqa: N818
    """A kernel outlasted its deadline or a watchdog, and the unfinished work was lost."""

    collateral: bool = False
    """As for a Fault."""


class OutOfMemory(Error):  # noqa: N818
    """unstick could not get memory that it needed."""


class Unprotected(Error):  # noqa: N818
    """unstick can't do that in this process. No work has been started."""


CLASSES: dict[int, type[Error]] = {
    Status.FAULT: Fault,
    Status.TIMEOUT: Timeout,
    Status.OUT_OF_MEMORY: OutOfMemory,
    Status.UNPROTECTED: Unprotected,
}

# So that a traceback shows the name to catch.
for each in (Error, *CLASSES.values()):
    each.__module__ = "unstick"


def failure_of(status: int) -> Exception | None:
    """The exception for what this thread's last call of the library returned."""
    if status == Status.OK:
        return None
    message = decode(library.unstick_error_message())
    if status == Status.INVALID_ARGUMENT:
        return ValueError(message)
    return CLASSES.get(status, Error)(message, event_at(library.unstick_error_event()))


def check(status: int) -> None:
    if failure := failure_of(status):
        raise failure
