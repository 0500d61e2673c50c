"""Uses the GPU from an extension's constructor. Each case needs a process of its own."""

import ctypes
import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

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


def first_use():
    in_constructor(make_total)
    table = total + 1
    show(total.item)
    hold_up()
    gpu.fault()
    lost = table + 1
    show(gpu.synchronize, lost.item, table.item)


def wait_on_another_thread():
    in_constructor(make_total)
    total.add_(1)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(gpu.synchronize).result()
    gpu.fault()
    show(gpu.synchronize, total.item)


def wait_for_another_stream():
    in_constructor(lambda: (make_total(), gpu.synchronize(), gpu.context.spin(3), lose_a_change()))
    cuda, stream = gpu.driver.cuda, ctypes.c_void_p()
    gpu.check(cuda.cuStreamCreate(ctypes.byref(stream), 1))
    gpu.check(gpu.operations.operate(None, 0, next(gpu.good_kernels), 1, stream))
    show(lambda: cuda.cuStreamSynchronize(stream), gpu.synchronize, total.item)


def graph_before_the_hooks():
    def capture():
        make_total()
        cuda, stream, graph = gpu.driver.cuda, ctypes.c_void_p(), ctypes.c_void_p()
        gpu.check(cuda.cuStreamCreate(ctypes.byref(stream), 1))
        gpu.check(cuda.cuStreamBeginCapture_v2(stream, 0))
        gpu.check(gpu.operations.operate(None, 0, next(gpu.good_kernels), 1, stream))
        gpu.check(cuda.cuStreamEndCapture(stream, ctypes.byref(graph)))

    in_constructor(capture)
    total.add_(1).item()
    show(gpu.fault, gpu.synchronize, total.item)


def hooks_that_fail_without_a_word():
    def fail_once(event, arguments):
        if event == "compile" and arguments[1] == "<_unstick_ranks>" and failures:
            raise failures.pop()

    failures = [MemoryError()]
    sys.addaudithook(fail_once)
    make_total()
    show(lose_a_change, gpu.synchronize, total.item)


def fault_before_the_hooks():
    in_constructor(make_total)
    show(lose_a_change, gpu.synchronize, total.item)


def slow_hooks():
    def stall(event, _):
        if event == "ctypes.dlopen" and threading.get_ident() != threading.main_thread().ident:
            may_go_on.wait()

    may_go_on = threading.Event()
    sys.addaudithook(stall)
    make_total()
    show(lose_a_change)
    may_go_on.set()
    show(gpu.synchronize, total.item)


def fault_in_a_constructor():
    make_total()
    in_constructor(lambda: show(lose_a_change, gpu.synchronize))
    show(total.item)


def wait_for_the_hooks():
    """The constructor needs the interpreter's lock, which a hook holds while it needs the loader's."""

    def sleep():
        is_loading.set()
        time.sleep(10)

    def load_without_lock(path, flags):
        ctypes.CDLL(None).dlopen(path.encode(), flags)

    make_total()
    lose_a_change()
    is_loading = threading.Event()
    threading.Thread(target=in_constructor, args=(sleep, load_without_lock)).start()
    is_loading.wait()
    gpu.synchronize()


globals()[CASE]()
