"""Whether native code may make a collective. It is judged by the file that holds it."""

import ctypes
import functools
import mmap
import os
import re
from types import BuiltinFunctionType
from typing import Any

from _unstick_code import allowance, bases_of, is_programs

# Apart, since a pattern that starts with plain text is found much faster.
NATIVE_COLLECTIVES = (rb"c10d(::|\d+[A-Za-z_]{4})", rb"nccl([A-Z][a-z]{2}|\.so)", rb"MPI_[A-Z][a-z]{2}")
BYTES_A_REFERENCE = 4000


def stem_of(path: str) -> str:
    return os.path.basename(path).partition(".")[0]


@functools.cache
def file_communicates(path: str) -> bool:
    if re.fullmatch(r"libcuda|libunstick\w*", stem_of(path)):
        return False
    try:
        with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as contents:
            allowance.spend(len(contents) // BYTES_A_REFERENCE)
            return any(re.search(each, contents) for each in NATIVE_COLLECTIVES)
    except OSError:
        return True


def native_code_communicates(place: int | str) -> bool:
    """For the loaded file that has that address, or the name of that module or of one of its packages."""
    if place not in allowance.verdicts:
        if not (loaded := allowance.loaded):
            with open("/proc/self/maps", errors="surrogateescape") as maps:
                found = re.findall(r"(?m)^(\w+)-(\w+) ..x. [^/\n]*(/.*\.so\b.*)", maps.read())
            loaded += (
                (range(int(start, 16), int(end, 16)), stem_of(path), path) for start, end, path in found
            )
        allowance.verdicts[place] = any(
            file_communicates(path)
            for addresses, stem, path in loaded
            if (place in addresses if isinstance(place, int) else stem in place.split("."))
        )
    return allowance.verdicts[place]


def is_extension_that_communicates(module: object) -> bool:
    return type(module) is str and is_programs(module) and native_code_communicates(module)


def operators_namespace(value: object) -> str | None:
    """For what torch.ops holds."""
    if type(value).__name__ not in ("_OpNamespace", "OpOverloadPacket", "OpOverload", "TorchBindOpOverload"):
        return None
    fields = vars(value)
    name = fields.get("_qualified_op_name") or fields.get("_name") or fields.get("name")
    return str(name).partition("::")[0]


def is_native_collective(value: Any) -> bool:
    kind = type(value)
    if namespace := operators_namespace(value):
        return namespace not in ("aten", "prims")
    if issubclass(kind, ctypes.CDLL):
        return native_code_communicates(stem_of(str(object.__getattribute__(value, "_name"))))
    if issubclass(kind, ctypes._CFuncPtr):  # type: ignore[attr-defined]
        return native_code_communicates(ctypes.c_size_t.from_address(ctypes.addressof(value)).value)
    if kind is BuiltinFunctionType or kind.__name__ in ("cython_function_or_method", "nb_func"):
        return is_extension_that_communicates(value.__module__)
    kind = value if issubclass(kind, type) else kind
    if id(kind) not in allowance.verdicts:
        modules = (type.__getattribute__(each, "__module__") for each in bases_of(kind))
        allowance.verdicts[id(kind)] = any(map(is_extension_that_communicates, modules))
    return allowance.verdicts[id(kind)]
