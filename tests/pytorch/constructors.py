"""Uses the GPU from an extension's constructor. Each case needs a process of its own."""

import ctypes
import os
import sys
import threading
import time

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
