"""Lets a CUDA program survive faults and hung kernels.

Importing this protects the process, if that comes before whatever loads CUDA. The manual is docs/python.md.
"""

from ._attempt import attempt
from ._deadline import deadline
from ._errors import Error, Fault, OutOfMemory, Timeout, Unprotected
from ._events import Event, last_event
from ._health import Health, health
from ._ipython import load_ipython_extension, unload_ipython_extension
from ._seal import seal
from ._triton import skip_bad_configs

__all__ = [
    "Error",
    "Event",
    "Fault",
    "Health",
    "OutOfMemory",
    "Timeout",
    "Unprotected",
    "attempt",
    "deadline",
    "health",
    "last_event",
    "load_ipython_extension",
    "seal",
    "skip_bad_configs",
    "unload_ipython_extension",
]
