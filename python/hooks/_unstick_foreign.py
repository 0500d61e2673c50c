"""Which parameters a kernel from outside PyTorch only reads. See src/lost_work/targets.hpp."""

import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import _unstick_tensors as tensors

INSTRUCTION = re.compile(r"^[\s{}]*(?:@!?\S+\s+)?([a-z][\w.:]*)\s+(\{[^}]*\}|[^,;]*)([^;]*);", re.MULTILINE)
NAME = re.compile(r"[%A-Za-z_$][\w$]*")
WRITES = ("st", "atom", "red.", "multimem", "tensormap", "call", "cp.reduce", "cp.async.bulk")


Given = tuple[str, int]  # A kernel's name, and the number of a parameter.


def given_as(kernel: bytes, parameter: int) -> Given | None:
    """The library gives no name for PyTorch's own operations."""
    return (kernel.decode(errors="replace"), parameter) if kernel else None


def stored_through(ptx: str) -> set[int]:
    """The parameters that any store depends on, other than through what was loaded from global memory."""
    sources: dict[str, list[str]] = defaultdict(list)
    pending = []
    for opcode, first, rest in INSTRUCTION.findall(re.sub(r"//.*", "", ptx).replace(";", ";\n")):
        if opcode.startswith(WRITES):
            pending += NAME.findall(first + rest)
        elif not (opcode.startswith("ld.") and ".global" in opcode):
            for each in NAME.findall(first):
                sources[each] += NAME.findall(rest)
    reached = set()
    while pending:
        reached.add(name := pending.pop())
        pending += sources.pop(name, ())
    return {int(found[1]) for each in reached if (found := re.search(r"_param_(\d+)$", each))}


def instances(module: str, name: str) -> list[Any]:
    kind = getattr(sys.modules.get(module), name, None)
    return tensors.live_objects(kind) if kind else []


def known_writes(kernels: set[str]) -> Iterator[tuple[str, set[int] | None]]:
    for each in instances("torch._inductor.runtime.triton_heuristics", "CachingAutotuner"):
        name, fields = vars(each).get("inductor_meta", {}).get("kernel_name"), vars(each)
        # The compiler doesn't know what a kernel of the program's own writes.
        if name in kernels and not fields.get("custom_kernel", True) and "mutated_arg_names" in fields:
            names = enumerate(each.triton_meta["signature"])
            yield name, {number for number, one in names if one in each.mutated_arg_names}
    for each in instances("triton.compiler.compiler", "CompiledKernel"):
        if (name := vars(each).get("name")) in kernels:
            ptx = vars(each).get("asm", {}).get("ptx")
            yield name, stored_through(ptx) if ptx else None


def written_among(parameters: set[Given]) -> set[Given]:
    """Several kernels may have one name."""
    writes = defaultdict(list)
    for name, numbers in known_writes({name for name, _ in parameters}) if parameters else ():
        writes[name].append(numbers)
    return {
        (name, number)
        for name, number in parameters
        if any(each is None or number in each for each in writes.get(name, [None]))
    }
