"""Uses the GPU from an extension's constructor, or while the hooks are loading. Each case needs a process of its own."""

import ctypes
import os
import sys
import threading
import time
from contextlib import suppress

import torch

EXTENSION, CASE = sys.argv[1:]
at_load = None


def in_constructor(body, load=ctypes.CDLL):
    global at_load
    at_load = body
    load(EXTENSION, os.RTLD_NOW)


def start():
    global gpu, hold_up
    from common import gpu, hold_up

    gpu.this_thread().__enter__()


def make_total():
    global total
    start()
    total = gpu.upload(torch.zeros(1))
    total += 1


def lose_a_change():
    gpu.fault()
    total.add_(1)


def show(*uses):
    for use in uses:
        try:
            print(use())
        except RuntimeError as error:
            print(str(error)[:20])


def hold_up_hooks(wait):
    def stall(event, arguments):
        if event == "compile" and arguments[1] == "<_unstick_tensors>":
            wait()

    sys.addaudithook(stall)


def first_use():
    in_constructor(make_total)
    show((total + 1).item)
    hold_up()
    gpu.fault()
    show(gpu.synchronize, total.item)


def later_use():
    start()
    gpu.upload(torch.zeros(1))
    in_constructor(make_total)
    table = total + 1
    show(total.item)
    hold_up()
    gpu.fault()
    lost = table + 1
    show(gpu.synchronize, lost.item, table.item)


def first_use_by_a_worker():
    def launch_on_a_thread():
        worker = threading.Thread(target=context.spin, args=(0,))
        worker.start()
        worker.join()

    import driver

    context = driver.Gpu()
    context.spin(0)  # Or ctypes would need the loader, to find the function.
    ctypes.CDLL(os.environ["OPERATIONS"]).start_allocator(ctypes.c_size_t(16))
    in_constructor(launch_on_a_thread)
    print("loaded")


def hooks_that_fail_without_a_word():
    def fail_once(event, arguments):
        if event == "compile" and arguments[1] == "<_unstick_ranks>" and failures:
            raise failures.pop()

    failures = [MemoryError()]
    sys.addaudithook(fail_once)
    make_total()
    show(lose_a_change, gpu.synchronize, total.item)


def train(before_the_fault=lambda: None):
    """Two good micro-batches, one that faults in its backward pass, and another good one."""

    class Faulty(torch.autograd.Function):
        forward = staticmethod(lambda _, given: given * 1)
        backward = staticmethod(lambda _, gradient: (gpu.fault(), gradient * 1)[1])

    start()
    weight = torch.nn.Parameter(gpu.upload(torch.zeros(1)))
    optimiser = torch.optim.SGD([weight], lr=1)
    for size in (1, 10, 100, 1000):
        if size == 100:
            before_the_fault()
        with suppress(RuntimeError):
            loss = ((Faulty.apply(weight) if size == 100 else weight) * size).sum()
            loss.backward()
            loss.item()
    show(optimiser.step, weight.item)


def slow_hooks():
    """Unless the first launch waits for them, they come just before the fault."""
    may_go_on = threading.Event()
    hold_up_hooks(lambda: may_go_on.wait(10))
    train(lambda: (may_go_on.set(), time.sleep(2)))


def late_hooks():
    may_go_on = threading.Event()
    hold_up_hooks(may_go_on.wait)
    train(lambda: (may_go_on.set(), time.sleep(2)))


def slow_hooks_and_another_thread():
    def upload():
        is_loading.wait()
        with gpu.this_thread():
            gpu.upload(torch.zeros(1))
        print("_unstick_hooks" in sys.modules)

    is_loading = threading.Event()
    hold_up_hooks(lambda: (is_loading.set(), time.sleep(4)))
    start()
    other = threading.Thread(target=upload)
    other.start()
    gpu.upload(torch.zeros(1))
    other.join()


def fault_in_a_constructor():
    make_total()
    in_constructor(lambda: show(lose_a_change, gpu.synchronize))
    show(total.item)


def begin_to_load(seconds):
    """The constructor then needs the interpreter's lock, which a hook holds when it needs the loader's."""

    def sleep():
        is_loading.set()
        time.sleep(seconds)

    def load_without_lock(path, flags):
        dlopen(path.encode(), flags)

    dlopen, is_loading = ctypes.CDLL(None).dlopen, threading.Event()
    threading.Thread(target=in_constructor, args=(sleep, load_without_lock)).start()
    is_loading.wait()


def load_before_a_hook():
    make_total()
    gpu.synchronize()
    gpu.fault()
    begin_to_load(3)
    show(gpu.synchronize, total.item)


def load_during_a_hook():
    hold_up_hooks(lambda: begin_to_load(10))
    make_total()


globals()[CASE]()
