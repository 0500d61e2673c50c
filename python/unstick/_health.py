from ctypes import byref, c_uint64
from dataclasses import dataclass

from ._abi import decode, library

STATES = {0: "ready", 1: "recovering", 2: "stuck", 3: "unprotected"}


@dataclass(frozen=True)
class Health:
    state: str
    """One of "ready", "recovering", "stuck" and "unprotected"."""
    recoveries: int
    reason: str | None
    """Why it is unprotected."""
    would_decline: str | None = None
    """Why a fault would be left sticky, if that is known already."""

    @property
    def is_ready(self) -> bool:
        return self.state == "ready"


def health() -> Health:
    """It waits for nothing and doesn't touch the GPU."""
    recoveries = c_uint64()
    # The launcher's library may be of a later release than this module.
    state = STATES.get(library.unstick_health(byref(recoveries)), "unknown")
    reason = decode(library.unstick_error_message()) if state == "unprotected" else None
    would_decline = library.unstick_would_decline()
    return Health(state, recoveries.value, reason, decode(would_decline) if would_decline else None)
