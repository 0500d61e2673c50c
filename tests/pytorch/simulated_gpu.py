"""A GPU for the real PyTorch, made of its CPU kernels and the simulated driver.

Some CPU tensors count as being on the GPU. Each operation on them allocates and launches through the shim. If
that launch is dropped, or is behind a fault, the operation's writes are undone and its results hold rubbish.
Everything else is PyTorch's own: autograd, the optimisers, the scaler and autocast.
"""

import itertools
import os
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from ctypes import CDLL, byref, c_int64, c_size_t, c_uint32, c_uint64, c_void_p, memmove
from types import SimpleNamespace

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import driver

# This stands for PyTorch's own native code. Under a program's name, skipping it would leave an error sticky.
__name__ = "unstick_simulated_gpu"

TYPE = "cpu"
PR_SET_NAME = 15
aten = torch.ops.aten

operations = CDLL(os.environ["OPERATIONS"])
operations.report_block.argtypes = (c_uint64, c_int64)
operations.operate.argtypes = (c_void_p, c_size_t, c_void_p, c_uint64, c_void_p)
shim = CDLL("libunstick.so.1", os.RTLD_NOLOAD)
context = driver.Gpu()
driver.check(operations.start_allocator(c_size_t(int(os.environ.get("LAG", "16")))))

KERNEL = ".visible .entry {}(\n.param {} value{}\n)\n{{\nret;\n}}\n"


def kernel(name, more_parameters="", first_type=".u32"):
    return driver.kernel(
        name.encode(), driver.SOURCE + KERNEL.format(name, first_type, more_parameters).encode()
    )


insist, foreign_insist = kernel("insist"), kernel("insist", ",\n.param .u64 one,\n.param .u64 other")
foreign_copy = kernel("_Z4copyPKfPf", ",\n.param .u64 other", ".u64")
poke, word = kernel("poke_through_stack", ",\n.param .u32 other", ".u64"), context.store(0)
# A marker comes only between different launches.
good_kernels = itertools.cycle([kernel(f"step_{n}") for n in range(3)])
# Each operation of a real program is another instruction of Python's.
call_sites = itertools.cycle([eval("lambda *all: operations.operate(*all)") for _ in range(97)])

on_gpu = set()
launching = threading.RLock()
local = threading.local()
dead_at = None
engine = ThreadPoolExecutor(1, initializer=lambda: CDLL(None).prctl(PR_SET_NAME, b"pt_autograd_0"))


def recoveries():
    count = c_uint64()
    shim.unstick_health(byref(count))
    return count.value


def check(result):
    if result > 0:
        raise RuntimeError(f"CUDA error: {'device-side assert triggered' if result == 710 else result}")


def synchronize():
    context.use()
    check(driver.cuda.cuStreamSynchronize(None))


def is_on_gpu(tensor):
    return torch._C._has_storage(tensor) and tensor.untyped_storage()._cdata in on_gpu


def free(key, start, size):
    on_gpu.discard(key)
    operations.report_block(start, -size)


def adopt(tensors):
    blocks = []
    for storage in (each.untyped_storage() for each in tensors):
        if storage._cdata not in on_gpu and storage.nbytes() > 0:
            on_gpu.add(storage._cdata)
            weakref.finalize(
                storage, free, storage._cdata, storage.data_ptr(), storage.nbytes()
            ).atexit = False
            blocks += (storage.data_ptr(), storage.nbytes())
    return blocks


def launch(blocks, kernel, argument, is_fatal=False):
    """Returns whether the kernel will run to its end."""
    global dead_at
    if torch._C._current_graph_task_id() != -1:
        return engine.submit(launch, blocks, kernel, argument, is_fatal).result()
    context.use()
    with launching:
        before = recoveries()
        result = next(call_sites)((c_uint64 * len(blocks))(*blocks), len(blocks), kernel, argument, None)
        check(result)
        is_alive = result == 0 and recoveries() == before != dead_at
        if is_alive and is_fatal:
            dead_at = before
        return is_alive and not is_fatal


def written_by(function, args, kwargs):
    if "batch_norm" in function.__name__ and "backward" not in function.__name__:
        yield from tree_leaves(args[3:5])
    for index, each in enumerate(function._schema.arguments):
        if each.alias_info is not None and each.alias_info.is_write:
            yield from tree_leaves(args[index] if index < len(args) else kwargs.get(each.name))


class EachOfList(TorchDispatchMode):
    """Like the GPU's one kernel for a whole list, it tells PyTorch of no change."""

    has_run = None

    def __torch_dispatch__(self, function, _types, args=(), kwargs=None):
        if not (function._schema.is_mutable and is_on_gpu(args[0])):
            return function(*args, **kwargs or {})
        tensor, storage = args[0], args[0].untyped_storage()
        copy = tensor.new_empty(0).set_(
            storage.clone(), tensor.storage_offset(), tensor.shape, tensor.stride()
        )
        function(copy, *args[1:], **kwargs or {})
        if self.has_run is None:
            self.has_run = launch([], next(good_kernels), 1)
        if self.has_run:
            memmove(storage.data_ptr(), copy.untyped_storage().data_ptr(), storage.nbytes())
        return tensor


def change_list(function, args, kwargs):
    """Through PyTorch's function for the GPU, which takes the tensors one by one if any has gaps."""

    def padded(some):
        return [*some, torch.ones(4, dtype=some[0].dtype)[::2] if isinstance(some[0], torch.Tensor) else 1]

    args = [padded(each) if isinstance(each, list) else each for each in args]
    with EachOfList():
        function.redispatch(torch._C.DispatchKeySet(torch._C.DispatchKey.CUDA), *args, **kwargs)


class Operations(TorchDispatchMode):
    def __torch_dispatch__(self, function, _types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if function.namespace == "c10d":  # gloo sends what it has copied to the host.
            synchronize()
            return function(*args, **kwargs)

        given = [each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
        # The scaler makes its tensors with `full`.
        is_made = not given and (function is aten.full.default or getattr(local, "is_making", False))
        if (
            function.is_view
            or torch.Tag.inplace_view in function.tags
            or (function is aten.copy_.default and args[0].numel() == 0)
            or not (is_made or any(map(is_on_gpu, given)))
        ):
            return function(*args, **kwargs)
        if function in (aten._local_scalar_dense.default, aten.item.default):
            value = function(*args)
            synchronize()
            return value

        if function.__name__.startswith("_foreach_") and function._schema.is_mutable:
            return change_list(function, args, kwargs)

        is_bad = function is aten.embedding.default and bool((args[1] >= len(args[0])).any())
        if is_bad:
            args = (args[0], torch.zeros_like(args[1]), *args[2:])
        written = [
            each for each in written_by(function, args, kwargs) if each is not None and is_on_gpu(each)
        ]
        before = [each.clone() for each in written]
        result = function(*args, **kwargs)
        old = {each.untyped_storage()._cdata for each in given if torch._C._has_storage(each)}
        new = [
            each
            for each in tree_leaves(result)
            if isinstance(each, torch.Tensor)
            and torch._C._has_storage(each)
            and each.untyped_storage()._cdata not in old
        ]
        blocks = adopt(new)
        if "empty" in function.__name__:
            for start, size in zip(blocks[::2], blocks[1::2], strict=True):
                operations.report_block(start, size)
            return result

        # The launch may poison these, so they are spoilt first, and mended if it runs.
        after = [each.clone() for each in written + new]
        for each, old_value in zip(written, before, strict=True):
            each.copy_(old_value)
        for each in new:
            each.fill_(float("nan") if each.is_floating_point() else 0)
        work = (blocks, insist, 0, True) if is_bad else (blocks, next(good_kernels), 1)
        if launch(*work):
            for each, value in zip(written + new, after, strict=True):
                each.copy_(value)
        else:
            for each in written:  # A real operation says that it writes in the same call as it launches.
                each.copy_(each)
        return result


stream = SimpleNamespace(synchronize=synchronize, cuda_stream=0)
torch.Tensor.get_device = lambda tensor: 0 if is_on_gpu(tensor) else -1
torch.cuda.current_stream = lambda _device=None: stream
torch.cuda.device = nullcontext
torch.cuda.is_current_stream_capturing = lambda: False
torch.cuda.is_available = lambda: False
torch.set_num_threads(1)


def this_thread():
    return Operations()


def as_hook(function):
    """For a backward pass, which on a GPU calls its hooks on the engine's thread."""

    def call(*args):
        mode = this_thread().__enter__()  # A `with` here would count as a block that catches errors.
        try:
            return function(*args)
        finally:
            mode.__exit__(None, None, None)

    return lambda *args: engine.submit(call, *args).result()


def make(factory, *args, **kwargs):
    local.is_making = True
    try:
        return factory(*args, **kwargs)
    finally:
        local.is_making = False


def upload(tensor):
    with torch.utils._python_dispatch._disable_current_modes():
        copy = tensor.detach().clone()
    launch(adopt([copy]), next(good_kernels), 1)
    synchronize()
    return copy


def download(tensor):
    with torch.utils._python_dispatch._disable_current_modes():
        copy = tensor.detach().clone()
    synchronize()
    return copy


def fault():
    launch([], insist, 0, True)


def store(is_bad):
    """Unlike an assert, an illegal access doesn't say which kernel made it."""
    global dead_at
    context.use()
    if is_bad:
        dead_at = recoveries()
    driver.launch(poke, c_uint64(8) if is_bad else word, c_uint32(1))


def fault_in_foreign_kernel(*written):
    global dead_at
    dead_at = recoveries()
    driver.launch(foreign_insist, c_uint64(0), *(c_uint64(each.data_ptr()) for each in written))


def copy_in_foreign_kernel(given, written):
    """Only its launch: nothing is copied."""
    context.use()
    driver.launch(foreign_copy, *(c_uint64(each.data_ptr()) for each in (given, written)))


def hang():
    launch([], context.spinner, 10**10, True)
