"""Makes a lost tensor raise on every use. This folder is built into the library, which runs it."""

import gc
import os
from collections.abc import Callable
from contextlib import suppress
from ctypes import CDLL, PYFUNCTYPE, PyDLL, c_size_t, c_uint8, c_uint32, c_uint64, c_void_p, py_object
from itertools import starmap
from typing import Any

import torch
from _unstick_sources import FUNCTIONS

# As in src/lost_work/blocks.hpp.
INTACT, LOST, LOST_UNLESS_WEIGHTS, LOST_IF_MODIFIED, LOST_UNLESS_MODIFIED = range(5)

PREFIX = "unstick: this tensor was lost to a CUDA error: "


def open_library(kind: type[CDLL]) -> CDLL:
    """A later lookup, on a thread of the program's, could deadlock with a library's constructor."""
    opened = kind("libunstick.so.1", os.RTLD_NOLOAD)
    for name in FUNCTIONS:
        getattr(opened, name)
    return opened


# These calls are many and never wait, so they keep the interpreter's lock.
library = open_library(PyDLL)
verdict_at = library.unstick_python_verdict
verdict_at.argtypes = (c_uint64,)
tick = library.unstick_python_tick
tick.restype = c_uint64
select_by_type = library.unstick_python_select
select_by_type.argtypes = (py_object, c_void_p, c_size_t)
select_by_type.restype = py_object

before_refused_pass: list[Callable[[], None]] = []


def with_subclasses(kind: type) -> set[int]:
    return {id(kind)}.union(*map(with_subclasses, type.__subclasses__(kind)))


def live_objects(*kinds: type) -> list[Any]:
    """No Python runs while all objects are listed, since another thread may be building one of the tuples."""
    wanted = sorted(set().union(*map(with_subclasses, kinds)))
    types = (c_void_p * len(wanted))(*wanted)
    (found,) = map(select_by_type, starmap(gc.get_objects, [()]), [types], [len(wanted)])
    return list(found)


def is_pythons(tensor: Any) -> bool:
    """Older releases let C++ own the object, and empty it on any thread. `poison_unfound` sees to those."""
    if c_uint8.from_address(id(tensor) + 16).value == 1:  # In newer ones, part of a pointer.
        return False
    with suppress(RuntimeError), torch._C.DisableTorchFunction():  # The collector may have emptied it.
        return isinstance(tensor, torch.UntypedStorage) or isinstance(tensor.is_leaf, bool)
    return False


def storages_of(tensor: Any) -> list[Any]:
    """One that only wraps other tensors has none, or none with memory. Those are found by themselves."""
    try:
        if isinstance(tensor, torch.UntypedStorage):
            found = [tensor]
        elif torch._C._has_storage(tensor):
            found = [tensor.untyped_storage()]
        elif tensor.layout == torch.sparse_coo:
            found = [tensor._indices().untyped_storage(), tensor._values().untyped_storage()]
        elif tensor.layout in (torch.sparse_csr, torch.sparse_csc, torch.sparse_bsr, torch.sparse_bsc):
            found = [tensor.detach().values().untyped_storage()]
        else:
            found = []
        return [each for each in found if each.device.type != "meta"]
    except RuntimeError:
        return []


def all_storages(some: list[Any]) -> list[Any]:
    """With those of the tensors that they wrap."""
    wrappers = [each for each in some if hasattr(type(each), "__tensor_flatten__")]
    parts = [getattr(each, name) for each in wrappers for name in each.__tensor_flatten__()[0]]
    inner = [each for each in parts if isinstance(each, torch.Tensor)]
    return [storage for each in some for storage in storages_of(each)] + (
        all_storages(inner) if inner else []
    )


def address_of(storage: Any) -> int:
    """0 for one that is poisoned, or that has no memory."""
    try:
        return int(storage.data_ptr())
    except RuntimeError:
        return 0


def is_poisoned(tensor: Any) -> bool:
    with torch._C.DisableTorchFunction():
        try:
            for each in storages_of(tensor):
                each.data_ptr()
        except RuntimeError as error:
            return PREFIX in str(error)
    return False


def poison(tensor: Any, message: str) -> None:
    def refuse(_gradients: object) -> None:
        for each in before_refused_pass:
            each()
        raise RuntimeError(PREFIX + message)

    with torch._C.DisableTorchFunction():
        for each in storages_of(tensor):
            vars(each).pop("_unstick_stale", None)  # So that this poison is not lifted.
            torch._C._set_storage_data_ptr_access_error_msg(each._cdata, PREFIX + message)
        # The graph holds what it saved for the backward pass out of Python's sight.
        with suppress(AttributeError, RuntimeError):
            tensor.grad_fn.register_prehook(refuse)


def flags_of(storage: Any) -> c_uint64:
    """The word that `poison` changes. PyTorch has no call that changes it back."""
    return c_uint64.from_address(storage._cdata + 56)


def is_lost(tensor: Any, verdict: int) -> bool:
    if verdict in (INTACT, LOST):
        return verdict == LOST
    if isinstance(tensor, torch.UntypedStorage):
        return False
    if verdict == LOST_UNLESS_WEIGHTS or tensor.is_inference():  # The latter counts no changes.
        return True
    return bool(tensor._version > 0) == (verdict == LOST_IF_MODIFIED)


def poison_lost(tensors: list[Any], known_whole: list[Any], message: str) -> list[Any]:
    """Returns them. Views share a storage, so a doubt is settled for all if any is known to be whole."""
    with torch._C.DisableTorchFunction():
        placed = [(each, address_of(storage)) for each in tensors for storage in storages_of(each)]
        verdicts = {address: verdict_at(address) for address in {address for _, address in placed}}
        judged = [(each, address, verdicts[address]) for each, address in placed if verdicts[address]]
        weights = [each for each, _, _ in judged if isinstance(each, torch.nn.Parameter)]
        whole = {address_of(storage) for each in known_whole + weights for storage in storages_of(each)}
        lost = {
            address
            for each, address, verdict in judged
            if is_lost(each, verdict) and (verdict == LOST or address not in whole)
        }
    found = [each for each, address, _ in judged if address in lost]
    for each in found:
        poison(each, message)
    return found


def poison_unfound(message: str) -> bool:
    """Those that only C++ holds, if any. Frees are held up meanwhile, so nothing may be collected."""
    callback = PYFUNCTYPE(None, c_uint64, py_object)(torch._C._set_storage_data_ptr_access_error_msg)
    was_collecting = gc.isenabled()
    gc.disable()
    is_any = library.unstick_python_poison_unfound(callback, py_object(PREFIX + message))
    if was_collecting:
        gc.enable()
    return bool(is_any)


def test_layout() -> None:
    """As src/driver/pytorch_storages.hpp has it."""
    tensor = torch.zeros(2, device="cpu")
    storage = tensor.untyped_storage()
    contents = [c_uint64.from_address(each._cdata + 16).value for each in (tensor, storage)]
    is_counted = c_uint32.from_address(storage._cdata + 8) and is_pythons(tensor) and is_pythons(storage)
    if contents != [storage._cdata, storage.data_ptr()] or not is_counted:
        raise AssertionError("its tensors have another layout")


def test_poison() -> None:
    tensor = torch.zeros(2, device="cpu")
    view, flags = tensor[1:], flags_of(tensor.untyped_storage()).value
    poison(tensor, "a test")
    with suppress(RuntimeError):
        view + 1
        raise AssertionError("a poisoned tensor can still be read")
    if not is_poisoned(view):
        raise AssertionError("a poisoned tensor doesn't say so")
    flags_of(tensor.untyped_storage()).value = flags
    view.add_(1)
