"""This is loaded first, since the program may exit while the other modules are being loaded."""

import atexit
import threading
import weakref

PATIENCE_S = 10


class Token:
    """It is freed with its thread."""


# An exit waits for this thread, since PyTorch aborts if Python ends a thread that is inside it.
has_ended = threading.Event()
loader = threading.local()
loader.token = Token()
weakref.finalize(loader.token, has_ended.set).atexit = False
atexit.register(has_ended.wait, PATIENCE_S)
