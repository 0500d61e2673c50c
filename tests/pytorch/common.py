"""Each module of cases runs under the launcher, on a GPU or else on the simulator."""

import os
import unittest
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import torch

if "OPERATIONS" in os.environ:
    import simulated_gpu as gpu
else:
    import real_gpu as gpu

LOST = "unstick: this tensor was lost"
ASSERT = "device-side assert|CUDA_ERROR_ASSERT"
on_real_gpu = unittest.skipUnless(gpu.TYPE == "cuda", "needs a GPU")


def hold_up():
    """So that the fault comes only once Python has run ahead."""
    if gpu.TYPE == "cuda":
        torch.cuda._sleep(10**8)


def moved(module):
    return module._apply(gpu.upload)


def values(tensor):
    return gpu.download(tensor).tolist()


def contents(value):
    """Of tensors in any containers, exactly."""
    if isinstance(value, dict):
        return {key: contents(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [contents(each) for each in value]
    return values(value) if isinstance(value, torch.Tensor) else value


@contextmanager
def new_thread():
    """Gives a function that makes calls on a thread which has stepped no optimiser."""

    def call(function, *args):
        with gpu.this_thread():
            return function(*args)

    def run(*args):
        try:
            return pool.submit(call, *args).result()
        finally:
            with suppress(RuntimeError):  # This thread shares the stream.
                gpu.synchronize()

    with ThreadPoolExecutor(1) as pool:
        yield run


class Case(unittest.TestCase):
    def setUp(self):
        self.enterContext(gpu.this_thread())
        torch.manual_seed(0)

    def tearDown(self):
        gpu.synchronize()  # No error is left over.

    def take_error(self):
        with self.assertRaisesRegex(RuntimeError, ASSERT):
            gpu.synchronize()

    def assert_lost(self, tensor):
        with self.assertRaisesRegex(RuntimeError, LOST):
            tensor + 1
