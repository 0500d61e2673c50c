"""A tensor that has missed a change. It raises as a lost one does, but can serve again."""

import sys
import weakref
from collections.abc import Callable
from ctypes import c_uint64
from dataclasses import dataclass
from typing import Any

import _unstick_tensors as tensors
import torch

# What judges the changes again, once a lost tensor's error may have told the thread that made them.
before_use: list[Callable[[], None]] = []


@dataclass
class Stale:
    """Its storage holds it, as `_unstick_stale`."""

    start: int
    healthy_flags: int
    views: list[weakref.ref[Any]]
    is_final: bool  # Otherwise its thread may yet get the error in the block that made the change.


def stale_of(storage: Any) -> Stale | None:
    found: Stale | None = vars(storage).get("_unstick_stale")
    return found


def make_stale(storage: Any, views: list[Any], is_final: bool, message: str) -> None:
    stale = stale_of(storage) or Stale(storage.data_ptr(), tensors.flags_of(storage).value, [], is_final)
    stale.is_final |= is_final
    tensors.poison(storage, message)
    storage._unstick_stale = stale
    for each in views:
        if type(each) in STALE_KINDS and each.layout == torch.strided:
            each.__class__ = STALE_KINDS[type(each)]
            stale.views.append(weakref.ref(each))


def make_plain(view: Any) -> None:
    view.__class__ = torch.nn.Parameter if isinstance(view, torch.nn.Parameter) else torch.Tensor


def lift(storage: Any) -> None:
    if stale := vars(storage).pop("_unstick_stale", None):
        tensors.flags_of(storage).value = stale.healthy_flags
        for each in stale.views:
            if (view := each()) is not None:
                make_plain(view)


def overwrites_all(function: Any, args: Any) -> bool:
    name, tensor = getattr(function, "__name__", ""), args[0] if args else None
    if not isinstance(tensor, StaleTensor) or any(each is tensor for each in args[1:]):
        return False
    index = args[1] if name == "__setitem__" else None
    is_whole = (
        name in ("zero_", "fill_", "copy_") or index is ... or (type(index) is slice and index == slice(None))
    )
    return bool(is_whole and 0 not in tensor.stride() and tensor.nbytes == tensor.untyped_storage().nbytes())


def call_on_stale(function: Any, args: Any, kwargs: Any) -> Any:
    """It serves again once it is overwritten, as a cache or a graph's input is before each use."""
    storage = args[0].untyped_storage() if overwrites_all(function, args) else None
    if storage is None or (stale := stale_of(storage)) is None or torch.cuda.is_current_stream_capturing():
        return function(*args, **kwargs)
    flags = tensors.flags_of(storage)
    poisoned, flags.value = flags.value, stale.healthy_flags
    try:
        result = function(*args, **kwargs)
        torch.cuda.current_stream(args[0].get_device()).synchronize()  # The overwrite may be lost too.
    except BaseException:
        if stale_of(storage):
            flags.value = poisoned
        raise
    tensors.library.unstick_python_forget_lost_changes(c_uint64(stale.start), c_uint64(storage.nbytes()))
    lift(storage)
    return result


def use(function: Any, args: Any, kwargs: Any) -> Any:
    for each in before_use:
        each()
    with torch._C.DisableTorchFunctionSubclass():
        result = call_on_stale(function, args, kwargs)
        if args and isinstance(args[0], StaleTensor) and not stale_of(args[0].untyped_storage()):
            make_plain(args[0])  # It has been given other memory.
        return result


# That decorator imports the compiler, which takes seconds.
use_uncompiled = torch._disable_dynamo(use)


class StaleTensor(torch.Tensor):  # type: ignore[misc]
    @classmethod
    def __torch_function__(cls, function: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return (use_uncompiled if "torch._dynamo" in sys.modules else use)(function, args, kwargs or {})


class StaleParameter(StaleTensor, torch.nn.Parameter):  # type: ignore[misc]
    pass


STALE_KINDS = {torch.Tensor: StaleTensor, torch.nn.Parameter: StaleParameter}
