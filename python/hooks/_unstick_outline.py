"""Which lines of a source file lie in loops, and in blocks that catch errors."""

import ast
import linecache
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from types import CodeType
from typing import Any, NamedTuple

from _unstick_managers import may_swallow

CATCHES = re.compile(r"(Base)?Exception|(Runtime|Accelerator|Cuda)?Error|Fault|Timeout|[^a-z]+|[^A-Z]+")
COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
LOOPS = (ast.For, ast.AsyncFor, ast.While, *COMPREHENSIONS)
SUMS = (ast.Add, ast.Sub)
FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
# The parser would warn of a bad one, which Python itself doesn't once a module has been compiled.
ESCAPES = re.compile(r"\\N\{[^}\n]*\}|\\[^\n{}]|\\(?=[{}])")


class Head(NamedTuple):
    """A line that runs whenever a block is entered, or a loop begins a turn."""

    line: int
    block: range
    is_with: bool = False  # Then it runs at the end too.


class Tally(NamedTuple):
    """A loop or a function that counts its runs, in something that outlives an error."""

    block: range
    lines: list[int]  # That count.
    is_loop: bool


@dataclass
class Outline:
    """The lines of one file."""

    guards: list[range] = field(default_factory=list)  # Blocks whose error the program survives.
    tallies: list[Tally] = field(default_factory=list)
    heads: list[Head] = field(default_factory=list)  # Of both.
    attempts: list[range] = field(default_factory=list)
    cleanups: list[range] = field(default_factory=list)  # After `finally`.
    loops: list[range] = field(default_factory=list)
    sums: list[range] = field(default_factory=list)  # Statements that add to something.
    with_code: set[int] = field(default_factory=set)


outlines: dict[str, tuple[list[str], Outline | None]] = {}


def name_of(node: ast.AST) -> str:
    return str(getattr(node, "id", getattr(node, "attr", "")))


def lines_of(node: Any) -> range:
    return range(node.lineno, node.end_lineno + 1)


def may_catch(kinds: list[ast.expr]) -> bool:
    """A variable may hold any class."""
    names = [name_of(each) for kind in kinds for each in getattr(kind, "elts", [kind])]
    return not names or any(not each or CATCHES.fullmatch(each) for each in names)


def is_library(file: str) -> bool:
    return "-packages/" in file or file.startswith(os.path.dirname(linecache.__file__) + os.sep)


def managers_of(node: ast.AST) -> list[ast.expr]:
    return [each.context_expr for each in getattr(node, "items", ())]


def is_attempt(manager: ast.expr) -> bool:
    return isinstance(manager, ast.Call) and name_of(manager.func) == "attempt"


def is_catching(manager: ast.expr, file: str) -> bool:
    maker = manager.func if isinstance(manager, ast.Call) else manager
    if name_of(maker) == "suppress":
        return may_catch(getattr(manager, "args", []))
    return not (is_library(file) or is_attempt(manager)) and may_swallow(maker, file)


def may_leave(node: ast.AST, exits: tuple[type, ...] = (ast.Return, ast.Continue, ast.Break)) -> bool:
    inner = (ast.Return,) if isinstance(node, LOOPS) else exits
    return isinstance(node, exits) or any(may_leave(each, inner) for each in ast.iter_child_nodes(node))


def passes_on(handler: ast.ExceptHandler) -> bool:
    """An error of another class may be caught where this one would not be."""
    last = handler.body[-1]
    is_same = isinstance(last, ast.Raise) and (last.exc is None or name_of(last.exc) == handler.name)
    return is_same and not may_leave(handler)


def is_guard(node: ast.AST, file: str) -> bool:
    if any(is_catching(each, file) for each in managers_of(node)):
        return True
    return any(map(may_leave, getattr(node, "finalbody", ()))) or any(
        may_catch([each.type] if each.type else []) and not passes_on(each)
        for each in getattr(node, "handlers", ())
    )


def sum_target(node: ast.AST) -> ast.AST | None:
    if isinstance(node, ast.AugAssign):
        return node.target
    if isinstance(node, ast.Assign) and isinstance(node.value, ast.BinOp) and isinstance(node.value.op, SUMS):
        target = node.targets[0]
        alike = (each for each in (node.value.left, node.value.right) if type(each) is type(target))
        return target if any(ast.unparse(each) == ast.unparse(target) for each in alike) else None
    if not isinstance(node, ast.Call):
        return None
    if re.fullmatch(r"_foreach_(add|sub)\w*_", name_of(node.func)):
        return node.args[0] if node.args else node
    is_sum = re.fullmatch(r"append|extend|(add|sub)\w*_", name_of(node.func))
    return getattr(node.func, "value", node) if is_sum else None


def is_residual(node: ast.AST, functions: list[Any]) -> bool:
    """In a model, `x = x + y` counts nothing."""
    models = (lines_of(each) for each in functions if getattr(each, "name", "") == "forward")
    return isinstance(node, ast.Assign) and any(node.lineno in each for each in models)


def root_of(target: ast.AST) -> str:
    return root_of(target.value) if isinstance(target, ast.Attribute | ast.Subscript) else name_of(target)


def nodes_in(statements: list[Any]) -> Iterator[Any]:
    """Without those of any function among them."""
    for each in statements:
        if not isinstance(each, FUNCTIONS):
            yield each
            yield from nodes_in(list(ast.iter_child_nodes(each)))


def names_in(nodes: Iterable[ast.AST], use: type) -> set[str]:
    return {each.id for each in nodes if isinstance(each, ast.Name) and isinstance(each.ctx, use)}


def tallies_in(scope: Any, function: Any) -> Iterator[tuple[Any, list[int]]]:
    """`scope` is that function or a guard in it. What it assigns is made anew each time that it runs."""
    nodes = list(nodes_in(scope.body))
    sums = [
        (each, target) for each in nodes if (target := sum_target(each)) and not is_residual(each, [function])
    ]
    counters = set() if scope is function else {target for _, target in sums}
    fresh = names_in(set(nodes) - counters, ast.Store)
    fresh -= {name for each in nodes if isinstance(each, ast.Global | ast.Nonlocal) for name in each.names}
    fresh -= names_in(counters, ast.Store) & names_in(set(nodes_in(function.body)) - set(nodes), ast.Load)
    in_handlers = names_in(nodes_in(getattr(scope, "handlers", [])), ast.Load)
    counting = [each.lineno for each, target in sums if root_of(target) not in fresh]
    if counting and scope is function:
        yield function, counting
    for loop in (each for each in nodes if isinstance(each, ast.For | ast.AsyncFor | ast.While)):
        lines = [each for each in counting if each in lines_of(loop)]
        if names_in(nodes_in([loop]), ast.Store) & in_handlers:
            lines.append(0)
        if lines:
            yield loop, lines


def heads_of(node: Any, block: range) -> list[Head]:
    """A loop on one line has none, since that line never changes."""
    if isinstance(node, FUNCTIONS):
        body = node.body[ast.get_docstring(node) is not None :]
        return [Head(each.lineno, block) for each in body if not isinstance(each, ast.Global | ast.Nonlocal)][
            :1
        ]
    end = max(node.body[0].lineno, node.lineno + (not isinstance(node, LOOPS)))
    return [Head(each, block, bool(managers_of(node))) for each in range(node.lineno, end)]


def read_outline(source: str, file: str) -> Outline | None:
    try:
        tree = ast.parse(ESCAPES.sub("_", source))
    except SyntaxError:  # The file has changed.
        return None
    outline = Outline()
    functions: list[Any] = []
    for node in ast.walk(tree):
        outline.with_code |= {getattr(node, "lineno", 0), getattr(node, "end_lineno", 0)}
        if any(map(is_attempt, managers_of(node))):
            outline.attempts.append(lines_of(node))
        outline.cleanups += map(lines_of, getattr(node, "finalbody", ()))
        if catches := is_guard(node, file):
            outline.guards.append(range(lines_of(node).start, lines_of(vars(node)["body"][-1]).stop))
            outline.heads += heads_of(node, outline.guards[-1])
        elif isinstance(node, LOOPS):
            outline.loops.append(lines_of(node))
        elif sum_target(node) and not (
            isinstance(node, ast.Assign) if is_library(file) else is_residual(node, functions)
        ):
            outline.sums.append(lines_of(node))
        if isinstance(node, FUNCTIONS):
            functions.append(node)
        if (catches or isinstance(node, FUNCTIONS)) and not is_library(file):
            around = (each for each in reversed(functions) if lines_of(node).start in lines_of(each))
            for each, lines in tallies_in(node, next(around, tree)):
                outline.tallies.append(Tally(lines_of(each), lines, not isinstance(each, FUNCTIONS)))
                outline.heads += heads_of(each, lines_of(each))
    return outline if source else None


def lines_in(code: CodeType) -> set[int]:
    return {line for _, _, line in code.co_lines() if line}


def outline_of(code: CodeType) -> Outline | None:
    """None if it has no source, or that has been edited so that its lines have moved."""
    file = code.co_filename
    lines = linecache.getlines(file)
    read, outline = outlines.get(file, (None, None))
    if read is not lines:
        outline = read_outline("".join(lines), file)
        outlines[file] = lines, outline
    return outline if outline and lines_in(code) <= outline.with_code else None


def forget_file(file: str) -> None:
    """Its text stays if that can't be read again, as a notebook's can't."""
    outlines.pop(file, None)
    if any(linecache.cache.get(file, ())[1:2]):  # The file's time.
        linecache.cache.pop(file, None)
