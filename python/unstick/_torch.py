"""What an attempt saves of PyTorch's objects. This is imported only once the program has imported PyTorch."""

from collections import defaultdict
from functools import partial
from typing import TYPE_CHECKING, Any

import torch

from . import _parallel
from ._seal import is_sealed

if TYPE_CHECKING:
    from ._snapshot import Snapshot

LARGE = 16 << 20  # Bytes. Such a tensor is copied by itself.


def copy_back(tensor: Any, saved: Any) -> None:
    with torch.inference_mode(tensor.is_inference()), torch.no_grad():
        tensor.copy_(saved)


def give_gradient(tensor: Any, gradient: Any) -> None:
    tensor.grad = gradient
    if gradient is not None:
        gradient._unstick_is_put_back = True  # Or python/hooks would clear what a lost pass had added to.


def copy_together(snapshot: "Snapshot") -> None:
    """A few kernels copy all the tensors of one kind, where one for each would outlast many a step."""
    by_kind = defaultdict(list)
    for each in snapshot.uncopied:
        by_kind[each.dtype, each.device].append(each)

    def copy_all_back(tensors: list[Any], saved: Any) -> None:
        for tensor, part in zip(tensors, saved.split([each.numel() for each in tensors]), strict=True):
            copy_back(tensor, part.view(tensor.shape))

    for tensors in by_kind.values():
        saved = (
            torch._utils._flatten_dense_tensors(tensors) if len(tensors) > 1 else tensors[0].flatten().clone()
        )
        snapshot.steps.append(partial(copy_all_back, tensors, saved))


def save_tensor(snapshot: "Snapshot", tensor: Any) -> None:
    is_plain = type(tensor) in (torch.Tensor, torch.nn.Parameter)
    if not is_plain and torch.nn.parameter.is_lazy(tensor):
        raise TypeError("a lazy module can't be put back before its first call")
    if tensor.is_leaf:
        gradient = tensor.grad
        snapshot.steps.append(partial(give_gradient, tensor, gradient))
        snapshot.save(gradient)
    if not is_plain and type(tensor).__name__ == "DTensor":
        snapshot.save(tensor._local_tensor)
        return
    is_dense = tensor.layout == torch.strided and not tensor.is_nested
    if is_plain and is_dense and is_sealed(tensor.data_ptr()):
        return
    part = tensor.data
    if is_plain:
        snapshot.steps.append(partial(setattr, tensor, "data", part))
    # A copy that launches nothing would count as part of the lost work before it.
    if is_dense and part.numel() == 0:
        return
    if is_plain and is_dense and part.is_contiguous() and part.nbytes < LARGE and not part.is_quantized:
        snapshot.uncopied.append(part)
        return
    # An expanded tensor can't be written as it is.
    for axis in range(tensor.dim() if is_dense else 0):
        if part.stride(axis) == 0 and part.size(axis) > 1:
            part = part.narrow(axis, 0, 1)
    snapshot.steps.append(partial(copy_back, part, part.clone()))


def save(snapshot: "Snapshot", value: Any) -> bool:
    """False if the value is none of PyTorch's."""
    if isinstance(value, torch.Tensor):
        save_tensor(snapshot, value)
    elif isinstance(value, torch.nn.Module):
        if not snapshot.first_steps:
            snapshot.first_steps.append(torch.clear_autocast_cache)
        _parallel.save(snapshot, value)
        snapshot.save_attributes(value)
        if isinstance(value, torch.jit.ScriptModule):  # Which keeps these elsewhere.
            parts = (*value.children(), *value.parameters(recurse=False), *value.buffers(recurse=False))
            snapshot.save(parts, is_given=False)
    elif hasattr(type(value), "state_dict") and hasattr(value, "__dict__"):
        snapshot.save_attributes(value)  # Of an optimiser, a scaler or the like.
    elif isinstance(value, torch.Generator):
        state = value.get_state()
        snapshot.steps.append(lambda: value.set_state(state))
    else:
        return False
    return True
