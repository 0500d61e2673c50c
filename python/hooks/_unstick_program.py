"""Finds the program's live functions and objects, which may read a flag wherever it was set."""

import builtins
import functools
import gc
import re
import sys
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import Any

from _unstick_code import TooMuchError, allowance, is_programs
from _unstick_known import home_of

UNREAD = re.compile(r"<(?!lambda)")  # A comprehension is read with its function.
OBJECTS_A_REFERENCE = 100


def holders_of(*objects: object) -> list[Any]:
    """Not from a list of all objects, which would hold the tuples that other threads are still building."""
    allowance.spend(sys.getallocatedblocks() // OBJECTS_A_REFERENCE if objects else 0)
    return gc.get_referrers(*objects) if objects else []


def subclasses_of(kind: type) -> Iterator[type]:
    yield kind
    subclasses: list[type] = type.__subclasses__(kind)
    for each in subclasses:
        yield from subclasses_of(each)


def instances_of(*class_names: str) -> list[Any]:
    classes = (each for each in subclasses_of(object) if each.__name__ in class_names)
    kinds = {id(one): one for each in classes for one in subclasses_of(each)}
    return [each for each in holders_of(*kinds.values()) if id(type(each)) in kinds]


class Program:
    """The live functions of the program and of the installed packages."""

    def __init__(self) -> None:
        self.owners: dict[str, set[object]] = {}  # Of each shared flag: a module's name, or an object's id.
        self.instances: dict[str, list[object]] = {}
        self.results: set[str] = set()  # What returns a flag: a function, or a special method's class.
        self.read: dict[object, tuple[bool, bool, Any]] = {}  # The outcome of each reading of a function.
        self.shapes: dict[object, set[object]] = {}  # Those that each flag may have. None stands for any.
        self.local_shapes: dict[CodeType, dict[object, set[object]]] = {}
        self.tested: set[object] = set()  # The shared flags whose readers have been looked at.

    @functools.cached_property
    def functions(self) -> list[FunctionType]:
        found = [each for each in holders_of(vars(builtins)) if type(each) is FunctionType]
        if re.compile not in found:  # The program has called gc.freeze, which hides its older functions too.
            raise TooMuchError
        return [each for each in found if is_programs(home_of(each)) and not UNREAD.match(each.__name__)]

    def owners_of(self, code: CodeType) -> list[object]:
        """What `self` may be in that method."""
        name = next((class_of(each) for each in self.named({code.co_name}) if each.__code__ is code), "")
        if name not in self.instances:
            self.instances[name] = instances_of(name)
        return self.instances[name]

    def named(self, names: set[str]) -> list[FunctionType]:
        allowance.spend(len(self.functions) // OBJECTS_A_REFERENCE)
        return [each for each in self.functions if each.__name__ in names]


def class_of(function: FunctionType) -> str:
    return function.__qualname__.rpartition(".")[0].rpartition(".")[2]
