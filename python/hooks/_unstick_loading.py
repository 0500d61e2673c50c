"""This is loaded first, since the program may exit or fork while the other modules are being loaded."""

import atexit
import os
import threading
import weakref
from ctypes import PyDLL

PATIENCE_S = 10


class Token:
    """It is freed with its thread."""


os.register_at_fork(after_in_child=PyDLL("libunstick.so.1", os.RTLD_NOLOAD).unstick_python_after_fork)

# An exit waits for this thread, since PyTorch aborts if Python ends a thread that is inside it.
has_ended = threading.Event()
loader = threading.local()
loader.token = Token()
weakref.finalize(loader.token, has_ended.set).atexit = False
atexit.register(has_ended.wait, PATIENCE_S)
