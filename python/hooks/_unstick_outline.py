"""Which lines of a source file lie in loops, and in blocks that catch errors."""

import ast
import linecache
import os
import re
from dataclasses import dataclass, field
from typing import Any

CATCHES = re.compile(r"(Base)?Exception|(Runtime|Accelerator|Cuda)?Error|Fault|Timeout|[^a-z]+|[^A-Z]+")
# Context managers that let every error through.
PASSES = re.compile(
    r"torch\..*|(.*[._])?(no_grad|inference_mode|autocast|accumulate|no_sync|record_function|sdpa_kernel"
    r"|stream|open|nullcontext|r?lock|mutex|semaphore|condition)",
    re.IGNORECASE,
)
COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
LOOPS = (ast.For, ast.AsyncFor, ast.While, *COMPREHENSIONS)


@dataclass
class Outline:
    """The lines of one file."""

    guards: list[range] = field(default_factory=list)  # Blocks whose error the program survives.
    first_lines: list[int] = field(default_factory=list)  # Those that enter a guard.
    attempts: list[range] = field(default_factory=list)
    loops: list[range] = field(default_factory=list)
    sums: list[range] = field(default_factory=list)  # Statements that add to something.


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


def may_swallow(manager: ast.expr, is_own: bool) -> bool:
    """One that is not known may, if the program's own code uses it."""
    maker = manager.func if isinstance(manager, ast.Call) else manager
    if name_of(maker) == "suppress":
        return may_catch(getattr(manager, "args", []))
    return is_own and not (is_attempt(manager) or PASSES.fullmatch(ast.unparse(maker)))


def may_leave(node: ast.AST, exits: tuple[type, ...] = (ast.Return, ast.Continue, ast.Break)) -> bool:
    inner = (ast.Return,) if isinstance(node, LOOPS) else exits
    return isinstance(node, exits) or any(may_leave(each, inner) for each in ast.iter_child_nodes(node))


def passes_on(handler: ast.ExceptHandler) -> bool:
    """An error of another class may be caught where this one would not be."""
    last = handler.body[-1]
    is_same = isinstance(last, ast.Raise) and (last.exc is None or name_of(last.exc) == handler.name)
    return is_same and not may_leave(handler)


def is_guard(node: ast.AST, is_own: bool) -> bool:
    if any(may_swallow(each, is_own) for each in managers_of(node)):
        return True
    return any(map(may_leave, getattr(node, "finalbody", ()))) or any(
        may_catch([each.type] if each.type else []) and not passes_on(each)
        for each in getattr(node, "handlers", ())
    )


def read_outline(source: str, is_own: bool) -> Outline | None:
    try:
        tree = ast.parse(source)
    except SyntaxError:  # The file has changed.
        return None
    outline = Outline()
    for node in ast.walk(tree):
        if any(map(is_attempt, managers_of(node))):
            outline.attempts.append(lines_of(node))
        if is_guard(node, is_own):
            lines, body = lines_of(node), vars(node)["body"]
            outline.guards.append(range(lines.start, body[-1].end_lineno + 1))
            outline.first_lines += range(lines.start, max(body[0].lineno, lines.start + 1))
        elif isinstance(node, LOOPS):
            outline.loops.append(lines_of(node))
        elif isinstance(node, ast.AugAssign) or (
            isinstance(node, ast.Call) and re.fullmatch(r"append|extend|(add|sub)\w*_", name_of(node.func))
        ):
            outline.sums.append(lines_of(node))
    return outline if source else None


def outline_of(file: str) -> Outline | None:
    lines = linecache.getlines(file)
    if file not in outlines or outlines[file][0] is not lines:
        outlines[file] = lines, read_outline("".join(lines), not is_library(file))
    return outlines[file][1]
