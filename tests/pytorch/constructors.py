"""Uses the GPU from an extension's constructor."""

import ctypes
import os
import threading
import time

from own_process import (
    CASE,
    EXTENSION,
    hold_up_hooks,
    new_total,
    show,
    show_after_a_fault,
    start,
    start_with_no_launch,
)

at_load = None


def in_constructor(body, load=ctypes.CDLL):
    global at_load
    at_load = body
    load(EXTENSION, os.RTLD_NOW)


def make_total():
    global gpu, hold_up, total
    gpu = start()
    total = new_total(gpu)
    from common import hold_up


def first_use():
    in_constructor(make_total)
    show((total + 1).item)
    hold_up()
    gpu.fault()
    show(gpu.synchronize, total.item)


def later_use():
    new_total(start())
    in_constructor(make_total)
    table = total + 1
    show(total.item)
    hold_up()
    gpu.fault()
    lost = table + 1
    show(gpu.synchronize, lost.item, table.item)


def only_a_wait():
    in_constructor(start_with_no_launch().wait)
    show_after_a_fault()


def first_use_by_a_worker():
    def launch_on_a_thread():
        worker = threading.Thread(target=context.spin, args=(0,))
        worker.start()
        worker.join()

    context = start_with_no_launch()
    in_constructor(launch_on_a_thread)
    print("loaded")


def fault_in_a_constructor():
    make_total()
    in_constructor(lambda: show(lambda: (gpu.fault(), total.add_(1)), gpu.synchronize))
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


def load_while_watched_code_is_freed():
    make_total()
    change = eval("lambda: total.add_(1)")
    change()
    begin_to_load(3)
    del change
    print("freed")


globals()[CASE]()
