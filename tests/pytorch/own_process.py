"""For cases that each need a process of their own, and that print what they end up with."""

import ctypes
import os
import sys

import torch

EXTENSION, CASE = sys.argv[1:]


def start():
    """This makes the first launch."""
    from common import gpu

    gpu.this_thread().__enter__()
    return gpu


def start_with_no_launch():
    """Gives a context, in a process whose only use of PyTorch has been to allocate."""
    import driver

    context = driver.Gpu()
    context.spin(0)  # So that ctypes has found the function, for which it needs the loader.
    ctypes.CDLL(os.environ["OPERATIONS"]).start_allocator(ctypes.c_size_t(16))
    return context


def new_total(gpu):
    return gpu.upload(torch.zeros(1)).add_(1)


def show(*uses):
    for use in uses:
        try:
            print(use())
        except RuntimeError as error:
            print(str(error)[:20])


def show_after_a_fault():
    gpu = start()
    total = new_total(gpu)
    gpu.synchronize()
    gpu.fault()
    show(gpu.synchronize, total.item)


def hold_up_hooks(wait):
    def stall(event, arguments):
        if event == "compile" and arguments[1] == "<_unstick_tensors>":
            wait()

    sys.addaudithook(stall)
