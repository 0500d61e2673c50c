"""Launches from an extension that keeps the interpreter's lock, and takes one of its own."""

import ctypes
import gc
import os
import sys
import threading
import time
from contextlib import suppress

import torch
from own_process import CASE, EXTENSION, new_total, show, show_after_a_fault, start, start_with_no_launch

import driver

at_load = int
extension = ctypes.PyDLL(EXTENSION)


def launch(context, kernel, *arguments, wait=driver.cuda.cuCtxSynchronize):
    addresses = (ctypes.c_void_p * len(arguments))(*map(ctypes.addressof, arguments))
    context.use()
    driver.check(extension.launch_under_lock(driver.cuda.cuLaunchKernel, kernel, addresses, wait))


def copy(gpu, given, written):
    addresses = (ctypes.c_uint64(each.data_ptr()) for each in (given, written))
    launch(gpu.context, gpu.foreign_copy, *addresses, wait=None)


def keep_taking_the_lock():
    def take():
        while True:
            extension.take_lock()
            time.sleep(0)

    threading.Thread(target=take, daemon=True).start()


def first_launch_alone():
    context = start_with_no_launch()
    launch(context, context.spinner, ctypes.c_uint64(0))
    show_after_a_fault()


def first_launch_among_threads():
    keep_taking_the_lock()
    first_launch_alone()


def serve(waits_first):
    """Only a watch of this block tells whether the lost change was the failed request's own."""
    gpu = start()
    given, cache = new_total(gpu), gpu.upload(torch.zeros(1))
    gpu.synchronize()
    keep_taking_the_lock()
    for is_bad in (False, False, True, False):
        try:
            if waits_first:
                gpu.synchronize()
            if is_bad:
                gpu.fault()
            copy(gpu, given, cache)
            if not waits_first:
                gpu.synchronize()
        except RuntimeError:
            print("failed")
        time.sleep(1)
    show(cache.item)


def change_of_the_failed_request():
    serve(waits_first=False)


def change_that_seemed_done():
    serve(waits_first=True)


def beside_the_program():
    """A hook turns the collector off and on, so none may run while the thread that needs it goes on."""

    def stall_a_hook(event, _):
        if event == "builtins.id" and threading.get_ident() != own and pauses:
            time.sleep(pauses.pop())

    gpu = start()
    given, cache = gpu.upload(torch.zeros(1)), gpu.upload(torch.zeros(1))
    own, pauses = threading.get_ident(), [1]
    keep_taking_the_lock()
    sys.addaudithook(stall_a_hook)
    copy(gpu, given, cache)
    time.sleep(0.5)
    print(gc.isenabled())
    gc.disable()
    gpu.synchronize()
    time.sleep(1)
    print(gc.isenabled())


def polled_by_the_allocator():
    """A hook would wait for any Python thread that wants the allocator's lock."""
    gpu = start()
    given, cache = gpu.upload(torch.zeros(1)), gpu.upload(torch.zeros(1))
    event, hooks = ctypes.c_void_p(), []
    driver.check(driver.cuda.cuEventCreate(ctypes.byref(event), 0))
    driver.check(driver.cuda.cuEventRecord(event, None))
    gpu.synchronize()
    keep_taking_the_lock()
    sys.addaudithook(lambda name, _: hooks.append(name) if name == "sys._current_frames" else None)
    copy(gpu, given, cache)
    driver.check(ctypes.CDLL(os.environ["OPERATIONS"]).CachingAllocator_poll_events(event))
    print(len(hooks))
    gpu.synchronize()
    print(len(hooks))


def error(start_a_thread):
    gpu = start()
    total = new_total(gpu)
    gpu.synchronize()
    start_a_thread()
    gpu.fault()
    with suppress(driver.CudaError):
        launch(gpu.context, gpu.context.spinner, ctypes.c_uint64(0))
        print("no error")
    show(total.item)


def error_beside_an_idle_thread():
    error(threading.Thread(target=threading.Event().wait, daemon=True).start)


def error_among_threads():
    error(keep_taking_the_lock)


globals()[CASE]()
