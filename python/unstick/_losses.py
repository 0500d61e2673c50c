"""The faults and deadlines since some moment. The last event may be a later drill or refusal."""

from ctypes import byref, c_int

from ._abi import library
from ._errors import Fault, Timeout, failure_of
from ._events import Event, event_at


def as_error(loss: Event, is_collateral: bool) -> Fault | Timeout:
    where = f" in {loss.kernel}" if loss.kernel else ""
    outcome = "" if loss.recovered else f"; not recovered: {loss.report['reason']}"
    # A watchdog's kill is reported as a fault.
    kind = Timeout if loss.error == "CUDA_ERROR_LAUNCH_TIMEOUT" else Fault
    error = kind(f"the work failed: {loss.error}{where}{outcome}", loss)
    error.collateral = is_collateral and loss.recovered
    return error


def losses_after(number: int) -> list[Fault | Timeout]:
    found = []
    is_collateral = c_int()
    while loss := event_at(library.unstick_python_loss_after(number, byref(is_collateral))):
        found.append(as_error(loss, bool(is_collateral.value)))
        number = loss.number
    return found


def latest_loss() -> Fault | Timeout:
    """Only once there has been one."""
    return losses_after(library.unstick_python_last_loss() - 1)[-1]


class Watch:
    """Use it on the thread that made it."""

    def __init__(self) -> None:
        self.last_loss = library.unstick_python_last_loss()
        self.errors_given = library.unstick_python_errors_given()

    def losses(self) -> list[Fault | Timeout]:
        return losses_after(self.last_loss) if library.unstick_python_last_loss() != self.last_loss else []

    def has_had_error(self) -> bool:
        """It may have been for a fault from before the watch."""
        return bool(library.unstick_python_errors_given() != self.errors_given)

    def collect(self) -> Exception | None:
        """Waits for all work, and returns its failure unless this thread has had that error already."""
        last_loss = library.unstick_python_last_loss()
        has_seen = self.has_had_error() and not library.unstick_python_is_fault_unseen()
        failure = failure_of(library.unstick_python_wait_for_all())
        return None if has_seen and library.unstick_python_last_loss() == last_loss else failure
