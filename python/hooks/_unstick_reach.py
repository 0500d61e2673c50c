"""The objects that some code may reach.

Code can act only through the objects that it reaches. So this follows every reference from the variables that
the code names: containers, closures, bound methods, stored callbacks and the source of functions. In modules,
classes and their instances it follows the names that it has met.
"""

import ast
import gc
import re
import sys
from collections import ChainMap
from collections.abc import Iterable, Iterator, Sequence
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

from _unstick_code import (
    Routine,
    Scope,
    allowance,
    bases_of,
    fields_of,
    is_generated,
    is_programs,
    is_written,
    members_of,
    routine_of,
    source_of,
    value_of,
    walk,
)
from _unstick_known import HARMFUL, UNKNOWN, home_of, is_known, is_readable

# What PyTorch and tqdm use without the program naming it.
USED_UNNAMED = {"forward", "iterable", "_modules", "_parameters", "_buffers"}
HOOKS = {"_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks"}
# Known classes that run nothing of what they hold, but for the above.
SEALED = re.compile(
    r"object|(Optimized)?Module|\w*(Tensor(Base)?|Namespace)|Parameter|traceback|OpOverload\w*"
)
LOGS = re.compile(r"logging|tqdm|_?io$|torch\.utils\.tensorboard")
CONSTRUCTORS = {"__init__", "__new__", "__post_init__"}


def pattern_of(name: ast.AST) -> str:
    """What an expression's text may be."""
    if isinstance(name, ast.JoinedStr):
        return "".join(map(pattern_of, name.values))
    return re.escape(str(name.value)) if isinstance(name, ast.Constant) else ".*"


def imports_of(nodes: Sequence[ast.AST], scope: Scope) -> Iterator[tuple[str, object]]:
    """The variables that the code's imports bind. A first import runs a module, which has no name here."""
    for node in walk(nodes):
        for each in node.names if isinstance(node, ast.Import | ast.ImportFrom) else ():
            path, name = each.name, each.asname or each.name.partition(".")[0]
            value: object = sys.modules.get(path if each.asname else name, UNKNOWN)
            if isinstance(node, ast.ImportFrom):
                package = str(scope.get("__package__")).rsplit(".", node.level - 1)[:1] if node.level else []
                path = ".".join(filter(None, [*package, node.module]))
                value = fields_of(sys.modules.get(path)).get(each.name, UNKNOWN)
            is_inert = path in sys.modules or path.partition(".")[0] in sys.stdlib_module_names
            yield (name, value) if is_inert else ("", UNKNOWN)


class Search:
    """Runs none of the program's code, as `isinstance` and `getattr` might."""

    def __init__(self) -> None:
        self.mentioned = USED_UNNAMED | HOOKS
        self.patterns: set[str] = set()  # Of the names that are computed.
        self.namespaces: list[Scope] = []
        self.classes: set[int] = set()
        self.seen: dict[int, object] = {}
        self.routines: list[Routine] = []

    def behind(self, value: Any) -> Iterable[object]:
        kind = type(value)
        if kind is FunctionType:
            return self.behind_function(value)
        if kind is BuiltinFunctionType:
            return () if issubclass(type(value.__self__), ModuleType) else [value.__self__]
        if issubclass(kind, ModuleType):
            self.namespaces.append(members_of(value))
            return [members_of(value).get("__getattr__")]
        if issubclass(kind, type):
            bases = [members_of(each) for each in bases_of(value) if is_readable(each)]
            made = (each.get(name) for each in bases for name in CONSTRUCTORS)
            return [*made, *self.behind_class(value), *self.behind_class(kind)]
        bases_unread = (each for each in bases_of(kind) if not is_programs(home_of(each)))
        is_sealed = all(SEALED.fullmatch(each.__name__) or LOGS.match(home_of(each)) for each in bases_unread)
        if is_sealed and not any(members_of(each).get("__slots__") for each in bases_of(kind)):
            self.namespaces.append(fields_of(value))
            return self.behind_class(kind)
        return [*(each for each in gc.get_referents(value) if each is not kind), *self.behind_class(kind)]

    def behind_class(self, kind: type) -> Iterator[object]:
        for base in (each for each in bases_of(kind) if id(each) not in self.classes):
            self.classes.add(id(base))
            members = {name: each for name, each in members_of(base).items() if name not in CONSTRUCTORS}
            if is_readable(base):
                self.namespaces.append(members)
                special = (each for name, each in members.items() if name.startswith("__"))
                yield from (each for each in special if callable(each) and not issubclass(type(each), type))
                # A skipped forward pass takes its part out of the backward pass too.
                if type(backward := members.get("backward")) is staticmethod:
                    yield from self.behind(backward.__func__)
            else:
                self.namespaces.append({name: UNKNOWN for name in members if HARMFUL.fullmatch(name)})
            if (home := home_of(base)) == "torch.nn.modules.module":
                yield from (vars(sys.modules[home]).get(f"_global{name}") for name in HOOKS)

    def behind_function(self, function: FunctionType) -> Iterator[object]:
        home = home_of(function)
        if home.startswith("torch._dynamo"):
            yield vars(function).get("__wrapped__", UNKNOWN)
        elif not is_programs(home) and not home.lstrip("_").startswith("unstick"):
            yield function.__closure__  # A decorator's wrapper holds the function there.
        if not is_programs(home):
            return
        self.namespaces.append(vars(function))
        yield from (function.__defaults__, function.__kwdefaults__)
        if tree := source_of(function.__code__):
            self.routines.append(routine := routine_of(function))
            bodies = [each.body for each in tree.body]  # type: ignore[attr-defined]
            code = [each for body in bodies for each in (body if type(body) is list else [body])]
            yield from self.behind_code(code, routine.scope)
        else:
            yield function.__closure__ if is_generated(function.__code__) else UNKNOWN

    def behind_code(self, nodes: Sequence[ast.AST], scope: Scope) -> list[object]:
        imported = dict(imports_of(nodes, scope))
        scope = ChainMap(imported, scope)  # type: ignore[arg-type]
        return [imported.get(""), *(each for node in nodes for each in self.behind_node(node, scope))]

    def behind_node(self, node: ast.AST, scope: Scope) -> Iterator[object]:
        parts = list(ast.iter_child_nodes(node))
        if isinstance(node, ast.Name):
            yield value_of(node, scope)
        elif isinstance(node, ast.Attribute):
            owner, name, is_read = value_of(node.value, scope), node.attr, not is_written(node)
            self.mentioned.add(name)
            # A `step` that is not called is usually a number.
            if HARMFUL.fullmatch(name) and name != "step" if is_read else name == "requires_grad":
                yield UNKNOWN
            if name == "__dict__":
                yield self.behind_fields(owner)
            elif issubclass(type(owner), ModuleType):
                is_own = is_read or is_programs(members_of(owner).get("__name__"))
                yield members_of(owner).get(name, UNKNOWN) if is_own else UNKNOWN
                return
            elif name in fields_of(owner) or name in fields_of(owner).get("_modules", ()):  # type: ignore[operator]
                # Code that uses only a field, as in `self.count += 1`, can't reach the rest of the object.
                yield value_of(node, scope)
                if not is_read:
                    setters = (members_of(each) for each in bases_of(type(owner)) if is_readable(each))
                    yield [each.get("__setattr__") for each in setters] if is_known(owner) else UNKNOWN
                return
        elif isinstance(node, ast.Call):
            function, arguments = value_of(node.func, scope), node.args
            is_to_file = (
                each.arg == "file" and value_of(each.value, scope) is None for each in node.keywords
            )
            if any(is_to_file) or re.fullmatch(r"type\(.*\)|.*\.(__class__|step)", ast.unparse(node.func)):
                yield UNKNOWN
            elif function is isinstance:
                parts = list(arguments[:1])
            elif function is getattr and len(arguments) > 1:
                self.patterns.add(pattern_of(arguments[1]))
                parts = list(arguments)
            elif function is vars and arguments:
                yield self.behind_fields(value_of(arguments[0], scope))
                parts = list(arguments)
        elif isinstance(node, ast.AnnAssign | ast.arg):
            parts = [each for each in parts if each is not node.annotation]
        for each in parts:
            yield from self.behind_node(each, scope)

    def behind_fields(self, owner: object) -> object:
        if owner is None or issubclass(type(owner), ModuleType | type):
            self.patterns.add(".*")
        return fields_of(owner)

    def reaches(self, due: list[object]) -> Iterator[object]:
        while due:
            for value in due:  # This grows meanwhile.
                if id(value) not in self.seen:
                    self.seen[id(value)] = value
                    yield value
                    behind = list(self.behind(value)) if is_known(value) else []
                    allowance.spend(1 + len(behind))
                    due += behind
            named = [each[name] for each in self.namespaces for name in self.mentioned.intersection(each)]
            computed = re.compile(f"(?!__)({'|'.join(self.patterns)})")
            for members in self.namespaces if self.patterns else ():
                named += (each for name, each in members.items() if computed.fullmatch(str(name)))
            due = [each for each in named if id(each) not in self.seen]


def search_from(nodes: Sequence[ast.AST], scope: Scope) -> tuple[Search, Iterator[object]]:
    search = Search()
    return search, search.reaches(search.behind_code(nodes, scope))
