"""Makes the first launch where the hooks are slow, or might miss something."""

import atexit
import gc
import os
import sys
import threading
import time
from contextlib import suppress
from ctypes import CDLL, c_int64, c_uint64
from unittest import mock

import torch
from own_process import CASE, hold_up_hooks, new_total, show, show_after_a_fault, start, start_with_no_launch


def train(before_the_fault=lambda: None):
    """Two good micro-batches, one that faults in its backward pass, and another good one."""

    class Faulty(torch.autograd.Function):
        forward = staticmethod(lambda _, given: given * 1)
        backward = staticmethod(lambda _, gradient: (gpu.fault(), gradient * 1)[1])

    gpu = start()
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


def train_with_hooks_held_up(seconds):
    """Unless the first launch waits for them, they come just before the fault."""
    may_go_on = threading.Event()
    hold_up_hooks(lambda: may_go_on.wait(seconds))
    train(lambda: (may_go_on.set(), time.sleep(2)))


def slow():
    train_with_hooks_held_up(10)


def late():
    train_with_hooks_held_up(None)


def slow_for_two_threads():
    def launch():
        is_loading.wait()
        context.spin(0)
        print("_unstick_hooks" in sys.modules)

    is_loading, context = threading.Event(), start_with_no_launch()
    hold_up_hooks(lambda: (is_loading.set(), time.sleep(4)))
    other = threading.Thread(target=launch)
    other.start()
    context.spin(0)
    other.join()


def beside_a_fork():
    def fork():
        is_loading.wait()
        if os.fork() == 0:
            os._exit(gc.isenabled())
        print(bool(os.wait()[1]))

    def stall(event, arguments):
        if event == "compile" and arguments[1] == "<_unstick_sources>":
            is_loading.set()
            other.join()

    is_loading, context = threading.Event(), start_with_no_launch()
    sys.addaudithook(stall)
    other = threading.Thread(target=fork)
    other.start()
    context.spin(0)


def exit_during(is_the_moment, work):
    """Another thread's hook stalls for good, and garbage is left whose finalizer imports."""

    class Log:
        def __del__(self):
            import json

            print(json.dumps("saved"))

    def stall(event, arguments):
        if threading.get_ident() not in programs and is_the_moment(event, arguments):
            has_stalled.set()
            threading.Event().wait()

    has_stalled, programs = threading.Event(), [threading.get_ident()]
    gc.collect()
    log = Log()
    log.itself = log
    sys.addaudithook(stall)
    threading.Thread(target=lambda: (programs.append(threading.get_ident()), work()), daemon=True).start()
    has_stalled.wait()


def exit_as_the_hooks_begin_to_load():
    context = start_with_no_launch()
    exit_during(lambda event, _: event == "compile", lambda: context.spin(0))


def exit_during_a_search():
    gpu = start()
    new_total(gpu)
    exit_during(lambda event, _: event == "gc.get_objects", lambda: (gpu.fault(), gpu.synchronize()))


def exit_after_its_handlers_were_cleared():
    start()
    atexit._clear()
    exit_during_a_search()


def failing_without_a_word():
    def fail_once(event, arguments):
        if event == "compile" and arguments[1] == "<_unstick_ranks>" and failures:
            raise failures.pop()

    failures = [MemoryError()]
    sys.addaudithook(fail_once)
    show_after_a_fault()


def among_patched_modules():
    def patch_again():
        for name in [each for each in sys.modules if each.startswith("_unstick")]:
            del sys.modules[name]

    context = start_with_no_launch()
    with mock.patch.dict(sys.modules):
        context.spin(0)
    train(patch_again)


def beside_the_first_allocation():
    """The simulator has no allocator of PyTorch's to ask. This one reports its first block as it is asked."""

    def allocated(_device):
        CDLL(os.environ["OPERATIONS"]).report_block(c_uint64(1 << 40), c_int64(512))
        return 512

    context = start_with_no_launch()
    answers = {"is_initialized": lambda: True, "get_allocator_backend": lambda: "native"}
    with mock.patch.multiple(torch.cuda, **answers, device_count=lambda: 1, memory_allocated=allocated):
        context.spin(0)
    show_after_a_fault()


def in_a_step(device=0):
    weight = torch.zeros(1, requires_grad=True)
    weight.get_device = lambda: device  # To put it on the simulated GPU would take a launch.
    torch.optim.SGD([weight]).step(lambda: new_total(start()))
    show_after_a_fault()


def in_a_step_on_the_cpu():
    in_a_step(device=-1)


globals()[CASE]()
