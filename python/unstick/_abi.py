"""Loads the library, and declares what the module uses of it."""

import os
from ctypes import CDLL, POINTER, Structure, c_char_p, c_double, c_int, c_size_t, c_uint64
from enum import IntEnum
from pathlib import Path

SONAME = "libunstick.so.1"


class Status(IntEnum):
    OK = 0
    FAULT = 1
    TIMEOUT = 2
    OUT_OF_MEMORY = 3
    INVALID_ARGUMENT = 6
    UNPROTECTED = 7


class RawEvent(Structure):
    _fields_ = (
        ("number", c_uint64),
        ("kind", c_char_p),
        ("error", c_char_p),
        ("kernel", c_char_p),
        ("text", c_char_p),
        ("json", c_char_p),
        ("device", c_int),
        ("recovered", c_int),
    )


def load() -> CDLL:
    """A copy that is loaded already, as by `unstick run`, is the one that sees the program's calls."""
    try:
        return CDLL(SONAME, os.RTLD_NOLOAD)
    except OSError:
        return CDLL(str(Path(__file__).parent / "lib" / SONAME))


def decode(text: bytes) -> str:
    """The names of kernels and files are arbitrary bytes."""
    return text.decode(errors="replace")


library = load()
if not hasattr(library, "unstick_python_set_agreeing"):
    raise ImportError(
        "this process has loaded an older unstick than the module: use the command from the same wheel"
    )
library.unstick_error_message.restype = c_char_p
library.unstick_error_event.restype = POINTER(RawEvent)
library.unstick_last_event.restype = POINTER(RawEvent)
library.unstick_would_decline.restype = c_char_p
library.unstick_health.argtypes = (POINTER(c_uint64),)
library.unstick_begin_deadline.argtypes = (c_double, c_int)

# These are described in src/api/python.cpp and sealed_memory.cpp.
library.unstick_python_errors_given.restype = c_uint64
library.unstick_python_errors_of_all.restype = c_uint64
library.unstick_python_last_loss.restype = c_uint64
library.unstick_python_loss_after.argtypes = (c_uint64, POINTER(c_int))
library.unstick_python_loss_after.restype = POINTER(RawEvent)
library.unstick_python_describe_loss.argtypes = (c_uint64,)
library.unstick_python_describe_loss.restype = c_char_p
library.unstick_python_find_context.argtypes = (c_uint64,)
library.unstick_python_begin_deadline.argtypes = (c_double, POINTER(c_uint64))
library.unstick_python_end_deadline.argtypes = (c_uint64,)
library.unstick_python_allocate_to_seal.argtypes = (c_int, c_size_t, POINTER(c_uint64))
library.unstick_python_seal.argtypes = (c_int, c_size_t, c_uint64)
library.unstick_python_free_sealed.argtypes = (c_int, c_size_t, c_uint64)
