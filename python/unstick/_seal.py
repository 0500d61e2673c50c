import sys
import threading
import weakref
from collections import defaultdict
from ctypes import byref, c_uint64
from typing import Any

from ._abi import library
from ._errors import check

ALIGNMENT = 512  # As in PyTorch's own allocator.

BETWEEN_TRIES = 0.1  # Seconds.


def free(device: int, size: int, start: int) -> None:
    """Nothing can be freed while a graph is being captured."""
    if not library.unstick_python_free_sealed(device, size, start):
        later = threading.Timer(BETWEEN_TRIES, free, (device, size, start))
        later.daemon = True
        later.start()


class SealedMemory:
    """Writable until `seal`. It is freed with this object."""

    def __init__(self, device: int, size: int) -> None:
        start = c_uint64()
        check(library.unstick_python_allocate_to_seal(device, size, byref(start)))
        self.device, self.size, self.start = device, size, start.value
        weakref.finalize(self, free, device, size, self.start).atexit = False

    def seal(self) -> None:
        check(library.unstick_python_seal(self.device, self.size, self.start))
        sealed.add(self)


class Part:
    """Some bytes of that memory, as frameworks take them. An array that is made of this keeps it."""

    def __init__(self, memory: SealedMemory, offset: int, size: int) -> None:
        self.memory = memory
        self.__cuda_array_interface__ = {
            "shape": (size,),
            "typestr": "|u1",
            "data": (memory.start + offset, False),
            "version": 2,
        }


sealed: weakref.WeakSet[SealedMemory] = weakref.WeakSet()


def is_sealed(address: int) -> bool:
    return bool(sealed) and any(0 <= address - each.start < each.size for each in list(sealed))


def seal_on(torch: Any, device: int, weights: list[Any]) -> None:
    """Weights that shared a storage go on sharing one."""
    storages = {each.untyped_storage().data_ptr(): each.untyped_storage() for each in weights}
    offsets, size = {}, 0
    for address, storage in storages.items():
        offsets[address] = size
        size += -(-storage.nbytes() // ALIGNMENT) * ALIGNMENT
    memory = SealedMemory(device, size)
    copies = {}
    for address, storage in storages.items():
        part = Part(memory, offsets[address], storage.nbytes())
        copies[address] = torch.as_tensor(part, device=weights[0].device).untyped_storage()
        copies[address].copy_(storage)
    torch.cuda.synchronize(device)
    memory.seal()
    for each in weights:
        copy = copies[each.untyped_storage().data_ptr()]
        with torch.inference_mode(each.is_inference()):
            each.data = each.new_empty(0).set_(copy, each.storage_offset(), each.size(), each.stride())


def seal(module: Any) -> None:
    """Moves a PyTorch module's weights to read-only GPU memory, where no stray write can reach them.

    A kernel that writes to them faults. Buffers, and weights that are not on a GPU, stay where they are.
    """
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(module, torch.nn.Module):
        raise TypeError(f"seal takes a torch.nn.Module, not {type(module).__name__}")
    on_gpus = [(name, each) for name, each in module.named_parameters() if each.get_device() >= 0]
    if not on_gpus:
        raise ValueError("the module has no weights on a GPU; move it there first")
    by_device = defaultdict(list)
    for name, each in on_gpus:
        if type(each) is not torch.nn.Parameter or each.layout != torch.strided:
            raise TypeError(f"'{name}' can't be sealed, since it is not a plain, dense Parameter")
        if each.numel() > 0 and not is_sealed(each.data_ptr()):
            by_device[each.get_device()].append(each)
    for device, weights in by_device.items():
        seal_on(torch, device, weights)
