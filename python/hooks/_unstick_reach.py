"""Whether some code can lead to a collective, or to an optimiser's step.

From the variables that the code names, this follows every reference: containers, closures, bound methods and
stored callbacks. In modules and classes it follows only the names that it has met so far, and those
that a computed name may match.
"""

import ast
import dis
import gc
import re
import sys
from collections import ChainMap
from collections.abc import Iterable, Iterator, Sequence
from types import BuiltinFunctionType, CodeType, FrameType, FunctionType, GeneratorType, ModuleType
from typing import Any

from _unstick_code import (
    Routine,
    Scope,
    allowance,
    bases_of,
    fields_of,
    is_library,
    is_programs,
    last_name,
    members_of,
    mentioned_in,
    names_in,
    routine_of,
    source_of,
    value_of,
    walk,
)
from _unstick_native import is_native_collective, operators_namespace

COLLECTIVE = re.compile(
    r"_?(all_?(reduce|gather|to_all)|reduce_scatter|gather_for_metrics)\w*|(manual_)?backward|step|(monitored_)?barrier"
    r"|nccl[A-Z]\w+|MPI_[A-Z][a-z]\w+"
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
    # What these run can't be read: TorchScript's and cffi's.
    "ScriptFunction",
    "ScriptMethod",
    "ScriptModule",
    "ScriptObject",
    "FFILibrary",
    "Lib",
    "_CDataBase",
}
LOADS_CODE = {"import_module", "__import__", "CDLL", "LoadLibrary", "dlopen", "load_library"}
IMPORTS = dis.opmap["IMPORT_NAME"]
GETS_BY_NAME = {"getattr", "__getattribute__", "attrgetter", "methodcaller", "getmembers"}
GETS_ALL = {"vars", "globals", "locals", "__dict__"}
CALLED_UNNAMED = {
    "__call__",
    "forward",
    "__init__",
    "__enter__",
    "__exit__",
    "__iter__",
    "__next__",
    "__getitem__",
    "__getattr__",
    "__aenter__",
    "__aexit__",
}
ANY_CODE = object()  # Stands for code that can't be found, and so counts as a collective.


def names_collective(code: CodeType) -> bool:
    return any(map(COLLECTIVE.fullmatch, names_in(code)))


def is_collective(value: Any) -> bool:
    if value is ANY_CODE or is_native_collective(value):
        return True
    if type(value) not in (FunctionType, BuiltinFunctionType):
        return any(each.__name__ in COLLECTIVE_CLASSES for each in bases_of(type(value)))
    name, module = value.__name__, str(value.__module__)
    is_distributed = module.startswith(("torch.distributed", "torch._C._distributed"))
    if module.startswith("torch.distributed.checkpoint") or (
        is_distributed and COLLECTIVE_OF_MODULE.fullmatch(name)
    ):
        return True
    return bool(COLLECTIVE.fullmatch(name)) or (
        type(value) is FunctionType and is_programs(module) and names_collective(value.__code__)
    )


def looked_up(names: set[str], scope: Scope) -> list[object]:
    """The values of one piece of code's names: in its scope, and in the modules that it names or imports."""
    values = [each for name in names for each in (scope.get(name), sys.modules.get(name))]
    modules: set[int] = set()
    for each in values:  # This grows meanwhile.
        if issubclass(type(each), ModuleType) and id(each) not in modules and not is_native_collective(each):
            modules.add(id(each))
            values += map(members_of(each).get, names)
            if type(each).__name__ == "_Ops":  # torch.ops makes its members when they are first used.
                operators = sys.modules["torch"]._C._dispatch_get_all_op_names()
                parts = (one.partition(".")[0].split("::") for one in operators)
                values += (getattr(each, one[0]) for one in parts if names.issuperset(one))
    return [each for each in values if id(each) not in modules]


def imported_by(node: ast.AST) -> list[str]:
    if isinstance(node, ast.ImportFrom):
        return ["." * node.level + (node.module or "")]
    return [each.name for each in node.names] if isinstance(node, ast.Import) else []


def may_be_first_import(module: str) -> bool:
    return module not in sys.modules and (is_programs(module) or module.startswith("torch.distributed"))


def pattern_of(name: ast.AST) -> str:
    """What an expression's text may be."""
    if isinstance(name, ast.JoinedStr):
        return "".join(map(pattern_of, name.values))
    return re.escape(str(name.value)).replace(r"\.", "|") if isinstance(name, ast.Constant) else ".*"


class Search:
    """Runs none of the program's code, as `isinstance` and `getattr` might."""

    def __init__(self, mentioned: set[str]) -> None:
        self.mentioned = mentioned | CALLED_UNNAMED
        self.namespaces: list[Scope] = []
        self.owners: list[object] = []  # The modules and classes so far.
        # Names that are looked up in an unknown object: its class if it is `self`, and their pattern.
        self.computed: set[tuple[str, str]] = set()
        self.opened: set[tuple[int, str]] = set()
        self.seen: dict[int, object] = {}
        self.routines: list[Routine] = []

    def behind(self, value: Any) -> Iterable[object]:
        kind = type(value)
        if kind is str:
            self.mentioned.add(value)
        elif operators_namespace(value):
            pass
        elif issubclass(kind, ModuleType):
            # The standard library's modules lead to `sys.modules`, and so to everything.
            if str(members_of(value).get("__name__")).partition(".")[0] not in sys.stdlib_module_names:
                self.owners.append(value)
                self.namespaces.append(members_of(value))
        elif issubclass(kind, type):
            self.owners.append(value)
            bases = [
                each
                for each in map(members_of, bases_of(value))
                if is_programs(each.get("__module__", "builtins"))
            ]
            self.namespaces += bases
            special = (each for base in bases for name, each in base.items() if name.startswith("__"))
            return [
                each for each in special if type(each) is FunctionType and not is_library(each.__globals__)
            ]
        elif kind is FunctionType:
            stored = [value.__closure__, value.__defaults__, value.__kwdefaults__, vars(value)]
            owner = value.__qualname__.rpartition(".")[0].rpartition(".")[2]
            return (
                [*stored, *self.behind_code(routine_of(value), owner)]
                if is_programs(value.__module__)
                else stored
            )
        elif kind is GeneratorType and (frame := value.gi_frame):
            routine = Routine(frame.f_code, ChainMap(dict(frame.f_locals), frame.f_globals))
            is_followed = is_programs(frame.f_globals.get("__name__"))
            return [*frame.f_locals.values(), *(self.behind_code(routine, "") if is_followed else ())]
        elif kind is not FrameType:
            return gc.get_referents(value)
        return ()

    def behind_code(self, routine: Routine, owner: str) -> Iterator[object]:
        code, scope = routine
        # A library's tables and constructors lead to nearly all of that library.
        if is_library(scope) and code.co_name == "__init__":
            return
        self.routines.append(routine)
        names = set(names_in(code))
        self.mentioned |= names
        if names_collective(code):
            yield ANY_CODE
        values = looked_up(names, scope.maps[-1] if isinstance(scope, ChainMap) else scope)
        if is_library(scope):
            yield from (each for each in values if type(each) is FunctionType or is_native_collective(each))
            return
        yield from (code.co_consts, *values)
        if IMPORTS in code.co_code[::2] or not names.isdisjoint(
            {"eval", "exec", *LOADS_CODE, *GETS_BY_NAME, *GETS_ALL}
        ):
            tree = source_of(code)
            yield from self.behind_computed([tree], scope, owner) if tree else [ANY_CODE]

    def behind_computed(self, nodes: Sequence[ast.AST], scope: Scope, owner: str = "") -> Iterator[object]:
        """What the code may get by a name that it computes."""
        for node in walk(nodes):
            if isinstance(node, ast.Attribute) and node.attr == "__dict__":
                yield from self.behind_member(node.value, ".*", scope, owner, is_inherited=False)
            if any(map(may_be_first_import, imported_by(node))):
                yield ANY_CODE
            if not isinstance(node, ast.Call):
                continue
            name, arguments = last_name(node.func), node.args
            # A module that is passed on is looked into under another name.
            yield from (it for each in arguments if type(it := value_of(each, scope)) is ModuleType)
            is_loading = name in LOADS_CODE and [ast.unparse(each) for each in arguments] != ["None"]
            if is_loading or (name in ("eval", "exec") and isinstance(node.func, ast.Name)):
                yield ANY_CODE
            elif name in GETS_ALL and isinstance(node.func, ast.Name):
                if arguments:
                    yield from self.behind_member(arguments[0], ".*", scope, owner, is_inherited=False)
                else:
                    yield from (each for key, each in scope.items() if not key.startswith("__"))
            elif name == "getattr" and len(arguments) > 1:
                yield from self.behind_member(arguments[0], pattern_of(arguments[1]), scope, owner)
            elif name in GETS_BY_NAME and arguments:
                pattern = pattern_of(arguments[0 if name == "methodcaller" else -1])
                self.computed.add(("", pattern))
                yield from modules_in(nodes, scope)

    def behind_member(
        self, node: ast.AST, pattern: str, scope: Scope, owner: str, is_inherited: bool = True
    ) -> Iterator[object]:
        if (value := value_of(node, scope)) is None:
            if is_inherited or last_name(node) != "self":
                self.computed.add((owner if last_name(node) == "self" else "", pattern))
            yield from modules_in([node], scope)
        elif issubclass(type(value), ModuleType | type):
            yield from self.matching(value, pattern)
        elif is_inherited:
            yield from self.matching(type(value), pattern)
        if COLLECTIVE.fullmatch(pattern):
            yield ANY_CODE

    def matching(self, owner: Any, pattern: str) -> Iterator[object]:
        if (id(owner), pattern) not in self.opened:
            self.opened.add((id(owner), pattern))
            for members in map(members_of, bases_of(owner) if issubclass(type(owner), type) else [owner]):
                allowance.spend(len(members))
                named = ((name, each) for name, each in members.items() if not name.startswith("__"))
                found = (each for name, each in named if re.fullmatch(pattern, name))
                yield from (
                    each for each in found if not issubclass(type(each), ModuleType) or may_be(each, "")
                )

    def reaches(self, due: list[object]) -> Iterator[object]:
        while due:
            for value in due:  # This grows meanwhile.
                if id(value) not in self.seen:
                    self.seen[id(value)] = value
                    yield value
                    behind = list(self.behind(value))
                    allowance.spend(1 + len(behind))
                    due += behind
            named = [each.get(name) for each in self.namespaces for name in self.mentioned.intersection(each)]
            for name, pattern in self.computed:
                owners = (each for each in self.owners if may_be(each, name))
                named += (each for owner in owners for each in self.matching(owner, pattern))
            due = [each for each in named if id(each) not in self.seen]


def modules_in(nodes: Sequence[ast.AST], scope: Scope) -> Iterator[object]:
    return (it for each in walk(nodes) if type(it := value_of(each, scope)) is ModuleType)


def may_be(owner: Any, name: str) -> bool:
    """Whether `self` in the class of that name, or with no name any object, may have that owner's members."""
    is_class = issubclass(type(owner), type)
    bases = {each.__name__ for each in bases_of(owner)} if is_class else set()
    if name:
        return name in bases
    module = members_of(owner).get("__module__" if is_class else "__name__", "builtins")
    home = sys.modules.get(str(module))
    is_own = is_programs(module) and not (issubclass(type(home), ModuleType) and is_library(members_of(home)))
    return "Optimizer" in bases or module == "torch.distributed" or is_own


def search_from(nodes: Sequence[ast.AST], scope: Scope) -> tuple[Search, Iterator[object]]:
    """Code that uses only an object's fields, as in `self.count += 1`, can't reach the rest of it."""
    fields: dict[ast.AST, object] = {}
    for each in walk(nodes):
        if isinstance(each, ast.Attribute) and isinstance(each.value, ast.Name):
            owner = scope.get(each.value.id)
            if not issubclass(type(owner), ModuleType) and each.attr in fields_of(owner):
                fields[each.value] = fields_of(owner)[each.attr]
    whole = {each.id for each in walk(nodes) if isinstance(each, ast.Name) and each not in fields}
    names = mentioned_in(nodes)
    search = Search(names)
    values = looked_up(names - (mentioned_in(fields) - whole), scope)
    return search, search.reaches([*values, *fields.values(), *search.behind_computed(nodes, scope)])


def communicates(nodes: Sequence[ast.AST], scope: Scope) -> bool:
    called = mentioned_in(each.func for each in walk(nodes) if isinstance(each, ast.Call))
    return any(map(COLLECTIVE.fullmatch, called)) or any(map(is_collective, search_from(nodes, scope)[1]))


def code_communicates(code: CodeType, scope: Scope) -> bool:
    """For code that has no source."""
    names = {*names_in(code), *code.co_varnames, *code.co_freevars, *code.co_cellvars}
    search = Search(names)
    due = [*looked_up(names, scope), *search.behind_code(Routine(code, scope), "")]
    return names_collective(code) or any(map(is_collective, search.reaches(due)))
