"""What an attempt saves of PyTorch's objects. This is imported only once the program has imported PyTorch."""

from typing import TYPE_CHECKING, Any

import torch

from ._seal import is_sealed

if TYPE_CHECKING:
    from ._snapshot import Snapshot


def save_tensor(snapshot: "Snapshot", tensor: Any) -> None:
    if torch.nn.parameter.is_lazy(tensor):
        raise TypeError("a lazy module can't be put back before its first call")
    if tensor.is_leaf:
        gradient = tensor.grad
        snapshot.steps.append(lambda: setattr(tensor, "grad", gradient))
        snapshot.save(gradient)
    is_plain = type(tensor) in (torch.Tensor, torch.nn.Parameter)
    is_dense = tensor.layout == torch.strided and not tensor.is_nested
    if is_plain and is_dense and is_sealed(tensor.data_ptr()):
        return
    whole = part = tensor.data
    # An expanded tensor can't be written as it is.
    for axis in range(tensor.dim() if is_dense else 0):
        if part.stride(axis) == 0 and part.size(axis) > 1:
            part = part.narrow(axis, 0, 1)
    saved = part.clone()

    def copy_back() -> None:
        with torch.inference_mode(part.is_inference()), torch.no_grad():
            part.copy_(saved)
            if is_plain:
                tensor.data = whole

    snapshot.steps.append(copy_back)


def save_optimiser(snapshot: "Snapshot", optimiser: Any) -> None:
    def count(change: int) -> None:
        """This keeps python/hooks from giving up on weights that a fault has left half updated."""
        optimiser._unstick_attempts = getattr(optimiser, "_unstick_attempts", 0) + change

    count(1)
    snapshot.callback(count, -1)
    snapshot.save_attributes(optimiser)  # Which hold its groups and state, or another optimiser.


def save(snapshot: "Snapshot", value: Any) -> bool:
    """False if the value is none of PyTorch's."""
    if isinstance(value, torch.Tensor):
        save_tensor(snapshot, value)
    elif isinstance(value, torch.nn.Module):
        snapshot.save_attributes(value)
        # A scripted module keeps these elsewhere.
        snapshot.save(
            (*value.children(), *value.parameters(recurse=False), *value.buffers(recurse=False)),
            is_given=False,
        )
        if torch.clear_autocast_cache not in snapshot.steps[:1]:
            snapshot.steps.insert(0, torch.clear_autocast_cache)
    elif isinstance(value, torch.optim.Optimizer):
        save_optimiser(snapshot, value)
    elif hasattr(type(value), "state_dict") and hasattr(value, "__dict__"):  # As a scaler or a scheduler has.
        snapshot.save_attributes(value)
    elif isinstance(value, torch.Generator):
        state = value.get_state()
        snapshot.steps.append(lambda: value.set_state(state))
    else:
        return False
    return True
