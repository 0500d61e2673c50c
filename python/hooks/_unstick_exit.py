"""Has Python's exit wait for the thread that loads the hooks. PyTorch aborts if a thread is ended inside it."""

import atexit
import threading
import weakref

PATIENCE_S = 10


class Token:
    """It is freed with its thread."""


has_ended = threading.Event()
loader = threading.local()
loader.token = Token()
weakref.finalize(loader.token, has_ended.set).atexit = False
atexit.register(has_ended.wait, PATIENCE_S)
