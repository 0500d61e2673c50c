"""Whether some code can lead to a collective, or to an optimiser's step.

From the variables that the code names, this follows every reference: containers, closures, bound methods and
stored callbacks. In modules and classes it follows only the names that it has met so far.
"""

import ast
import gc
import re
import sys
import threading
from collections.abc import Iterable, Iterator, Mapping
from types import BuiltinFunctionType, CodeType, FrameType, FunctionType, ModuleType

COLLECTIVE = re.compile(
    r"_?(all_?(reduce|gather|to_all)|reduce_scatter|gather_for_metrics)\w*|(manual_)?backward|step|(monitored_)?barrier"
)
# These count only as functions of torch.distributed, since tensors and sockets have them too.
COLLECTIVE_OF_MODULE = re.compile(r"(broadcast|gather|scatter|reduce|batch_isend|i?send|i?recv)\w*")
COLLECTIVE_CLASSES = {
    "DistributedDataParallel",
    "FullyShardedDataParallel",
    "FSDPModule",
    "DTensor",
    "ProcessGroup",
    "SyncBatchNorm",
}
CALLED_UNNAMED = {
    "__call__",
    "forward",
    "__init__",
    "__enter__",
    "__exit__",
    "__iter__",
    "__next__",
    "__getitem__",
}
# For all the searches of one error, so that a recovery stays quick.
MOST_REFERENCES = 500_000

Scope = Mapping[str, object]


class TooMuchError(Exception):
    pass


class Allowance(threading.local):
    references = MOST_REFERENCES

    def spend(self, references: int) -> None:
        self.references -= references
        if self.references < 0:
            raise TooMuchError


allowance = Allowance()


def is_programs(module: object) -> bool:
    """PyTorch, unstick and the standard library pass exceptions on, and make no collectives unasked."""
    package = str(module).partition(".")[0]
    return package not in sys.stdlib_module_names and not re.fullmatch(r"torch|_?unstick\w*", package)


def names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for each in code.co_consts:
        if isinstance(each, CodeType):
            yield from names_in(each)


def mentioned_in(nodes: Iterable[ast.AST]) -> set[str]:
    """Variables, attributes, and text that may be the name of one."""
    found = (
        vars(each).get(field)
        for top in nodes
        for each in ast.walk(top)
        for field in ("id", "attr", "value", "module", "name")
    )
    return {each for each in found if isinstance(each, str)}


def names_collective(code: CodeType) -> bool:
    return any(map(COLLECTIVE.fullmatch, names_in(code)))


def is_collective(value: object) -> bool:
    if type(value) not in (FunctionType, BuiltinFunctionType):
        return any(each.__name__ in COLLECTIVE_CLASSES for each in type(value).__mro__)
    name, module = getattr(value, "__name__", ""), str(value.__module__)
    is_distributed = module.startswith(("torch.distributed", "torch._C._distributed"))
    if module.startswith("torch.distributed.checkpoint") or (
        is_distributed and COLLECTIVE_OF_MODULE.fullmatch(name)
    ):
        return True
    return bool(COLLECTIVE.fullmatch(name)) or (
        isinstance(value, FunctionType) and is_programs(module) and names_collective(value.__code__)
    )


def looked_up(names: set[str], scope: Scope) -> list[object]:
    """The values of one piece of code's names: in its scope, and in the modules that it names or imports."""
    values = [each for name in names for each in (scope.get(name), sys.modules.get(name))]
    modules: set[int] = set()
    for each in values:  # This grows meanwhile.
        if issubclass(type(each), ModuleType) and id(each) not in modules:
            modules.add(id(each))
            values += map(object.__getattribute__(each, "__dict__").get, names)
    return [each for each in values if id(each) not in modules]


class Search:
    def __init__(self, mentioned: set[str]) -> None:
        self.mentioned = mentioned | CALLED_UNNAMED
        self.namespaces: list[Scope] = []
        self.seen: dict[int, object] = {}

    def behind(self, value: object) -> Iterable[object]:
        """Runs none of the program's code, as `isinstance` and `getattr` might."""
        kind = type(value)
        if kind is str:
            self.mentioned.add(str(value))
        elif issubclass(kind, ModuleType):
            self.namespaces.append(object.__getattribute__(value, "__dict__"))
        elif issubclass(kind, type):
            bases = type.__getattribute__(value, "__mro__")
            self.namespaces += (
                vars(each) for each in bases if is_programs(vars(each).get("__module__", "builtins"))
            )
        elif kind is FunctionType and isinstance(value, FunctionType):
            return self.behind_function(value)
        elif kind is not FrameType:
            return gc.get_referents(value)
        return ()

    def behind_function(self, function: FunctionType) -> Iterator[object]:
        yield from (function.__closure__, function.__defaults__, function.__kwdefaults__, vars(function))
        # A library's tables and constructors lead to nearly all of that library.
        is_library = "-packages/" in function.__code__.co_filename
        if not is_programs(function.__module__) or (is_library and function.__name__ == "__init__"):
            return
        names = set(names_in(function.__code__))
        self.mentioned |= names
        values = [function.__code__.co_consts, *looked_up(names, function.__globals__)]
        yield from (each for each in values if not is_library or type(each) is FunctionType)

    def finds_collective(self, due: list[object]) -> bool:
        while due:
            for value in due:  # This grows meanwhile.
                if id(value) not in self.seen:
                    self.seen[id(value)] = value
                    if is_collective(value):
                        return True
                    behind = list(self.behind(value))
                    allowance.spend(1 + len(behind))
                    due += behind
            named = (each.get(name) for each in self.namespaces for name in self.mentioned.intersection(each))
            due = [each for each in named if id(each) not in self.seen]
        return False


def communicates(nodes: Iterable[ast.AST], scope: Scope) -> bool:
    nodes = list(nodes)
    called = mentioned_in(each.func for top in nodes for each in ast.walk(top) if isinstance(each, ast.Call))
    names = mentioned_in(nodes)
    return any(map(COLLECTIVE.fullmatch, called)) or Search(names).finds_collective(looked_up(names, scope))


def code_communicates(code: CodeType, scope: Scope) -> bool:
    """For code that has no source."""
    names = {*names_in(code), *code.co_varnames, *code.co_freevars, *code.co_cellvars}
    return names_collective(code) or Search(names).finds_collective(
        [code.co_consts, *looked_up(names, scope)]
    )
