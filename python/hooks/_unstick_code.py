"""Reads the program's code and variables without running any of it, within an allowance of work."""

import ast
import builtins
import functools
import gc
import inspect
import linecache
import re
import sys
import threading
from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

# For all the searches of one error, so that a recovery stays quick.
MOST_REFERENCES = 1_000_000
COST_OF_A_FUNCTION = 200

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
LOOPS = (ast.For, ast.AsyncFor, ast.While)
YIELDS = (ast.Yield, ast.YieldFrom)
SUPPRESSES = re.compile(r"suppress|[rR]aises")
Scope = Mapping[str, object]


class Routine(NamedTuple):
    code: CodeType
    scope: Scope


class TooMuchError(Exception):
    pass


class Allowance(threading.local):
    def __init__(self) -> None:
        self.renew()

    def renew(self) -> None:
        self.references = MOST_REFERENCES
        self.found: dict[str, Any] = {}  # What is too dear to look for twice.

    def spend(self, references: int) -> None:
        self.references -= references
        if self.references < 0:
            raise TooMuchError


allowance = Allowance()


def is_programs(module: object) -> bool:
    """Whether its source is read. The rest pass exceptions on, and are judged by a list of what is known."""
    package = str(module).partition(".")[0]
    return package not in sys.stdlib_module_names and not re.fullmatch(
        r"torch|numpy|tqdm|(_?unstick|namedtuple_)\w*", package
    )


def is_installed(code: CodeType) -> bool:
    return "-packages/" in code.co_filename


def is_generated(code: CodeType) -> bool:
    """As the methods of a dataclass are, which only set and read its fields."""
    return code.co_filename == "<string>" and code.co_name.startswith("__")


@functools.lru_cache(64)
def parsed(source: str) -> dict[tuple[int, str], ast.Module]:
    """The module and its functions, by their first lines and names. The lambdas of a line come together."""
    try:
        tree = ast.parse(source)
    except SyntaxError:  # The file has changed.
        return {}
    found = {(0, "<module>"): tree} if source else {}
    for each in ast.walk(tree):
        if isinstance(each, FUNCTIONS):
            key = [*getattr(each, "decorator_list", ()), each][0].lineno, getattr(each, "name", "<lambda>")
            found.setdefault(key, ast.Module([], [])).body.append(each)  # type: ignore[arg-type]
    return found


def source_of(code: CodeType) -> ast.Module | None:
    allowance.spend(COST_OF_A_FUNCTION)
    return parsed("".join(linecache.getlines(code.co_filename))).get((code.co_firstlineno, code.co_name))


def routine_of(function: FunctionType) -> Routine:
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    variables = dict.fromkeys(function.__code__.co_varnames + function.__code__.co_cellvars)
    variables |= {name: each for name, cell in cells for each in gc.get_referents(cell)}
    return Routine(function.__code__, ChainMap(variables, function.__globals__))


def value_of(node: ast.AST | None, scope: Scope) -> Any:
    """Of a variable or a chain of attributes. None if it takes running code to know."""
    if not isinstance(node, ast.Attribute):
        return scope.get(node.id, vars(builtins).get(node.id)) if isinstance(node, ast.Name) else None
    if (owner := value_of(node.value, scope)) is None:
        return None
    parts = inspect.getattr_static(owner, "_modules", None)  # Those of an nn.Module.
    return inspect.getattr_static(owner, node.attr, parts.get(node.attr) if type(parts) is dict else None)


def bases_of(kind: type) -> tuple[type, ...]:
    return tuple(type.__getattribute__(kind, "__mro__"))


def members_of(owner: object) -> Scope:
    """Of a module or a class."""
    found: Scope = (object if issubclass(type(owner), ModuleType) else type).__getattribute__(
        owner, "__dict__"
    )
    return found


def fields_of(instance: object) -> Scope:
    if any(type(members_of(each).get("__dict__")) is property for each in bases_of(type(instance))):
        return {}  # A proxy's, which is the program's code.
    try:
        fields = object.__getattribute__(instance, "__dict__")
    except (AttributeError, TypeError):
        return {}
    return fields if type(fields) is dict else {}


def walk(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    return (each for top in nodes for each in ast.walk(top))


def is_written(node: ast.AST) -> bool:
    return isinstance(getattr(node, "ctx", None), ast.Store | ast.Del)


def has_line(nodes: Sequence[ast.stmt], line: int) -> bool:
    return bool(nodes) and nodes[0].lineno <= line <= (nodes[-1].end_lineno or 0)


def jumps_out_of(code: Iterable[ast.AST]) -> set[type]:
    found: set[type] = set()
    for each in code:
        inner = set() if isinstance(each, FUNCTIONS) else jumps_out_of(ast.iter_child_nodes(each))
        found |= inner & {ast.Return} if isinstance(each, LOOPS) else inner | {type(each)}
    return found & {ast.Return, ast.Break, ast.Continue}


def arguments_of(call: ast.Call) -> list[ast.expr]:
    return [*call.args, *(each.value for each in call.keywords)]


def bindings_in(nodes: Iterable[ast.AST]) -> Iterator[tuple[ast.expr, ast.expr]]:
    """Each target, with the expression that it takes its value from."""
    for each in walk(nodes):
        if isinstance(each, ast.For | ast.comprehension):
            yield each.target, each.iter
        elif isinstance(each, ast.withitem) and each.optional_vars:
            yield each.optional_vars, each.context_expr
        elif isinstance(each, ast.Assign):
            yield from ((target, each.value) for target in each.targets)
        elif isinstance(each, ast.AnnAssign | ast.NamedExpr) and each.value:
            yield each.target, each.value


def last_name(node: ast.AST) -> str:
    while isinstance(node, ast.Subscript | ast.Starred):
        node = node.value
    return str(getattr(node, "id", getattr(node, "attr", "")))


def names_in(code: CodeType) -> Iterator[str]:
    """With its text, which may be a name for `getattr`."""
    yield from code.co_names
    for each in code.co_consts:
        yield from names_in(each) if isinstance(each, CodeType) else [each] if type(each) is str else ()


def mentioned_in(nodes: Iterable[ast.AST]) -> set[str]:
    """Variables, attributes, and text that may be the name of one."""
    found = (
        vars(each).get(field) for each in walk(nodes) for field in ("id", "attr", "value", "module", "name")
    )
    return {each for each in found if isinstance(each, str)}
