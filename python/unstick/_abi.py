"""Loads the library, and declares what the module uses of <unstick/unstick.h>."""

import os
from ctypes import CDLL, CFUNCTYPE, POINTER, Structure, c_char_p, c_double, c_int, c_uint64, c_void_p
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


Listener = CFUNCTYPE(None, c_void_p, POINTER(RawEvent))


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
library.unstick_error_message.restype = c_char_p
library.unstick_error_event.restype = POINTER(RawEvent)
library.unstick_last_event.restype = POINTER(RawEvent)
library.unstick_subscribe.argtypes = (Listener, c_void_p)
library.unstick_unsubscribe.argtypes = (Listener, c_void_p)
library.unstick_would_decline.restype = c_char_p
library.unstick_health.argtypes = (POINTER(c_uint64),)
library.unstick_begin_deadline.argtypes = (c_double, c_int)
