"""Whether a program has taken a change to a tensor as done, by the time that the error comes.

A handler knows that its own block has failed. It knows nothing of a block that had ended without an error,
or of an earlier turn of the loop around it. Both show in the stacks of the change and of the error.
"""

import ast
import functools
import linecache
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import takewhile
from types import CodeType
from typing import NamedTuple

CATCHES = re.compile(r"(Base)?Exception|(Runtime|Accelerator|Cuda)?Error|Fault|Timeout|[^a-z]+|[^A-Z]+")
LOOPS = (ast.For, ast.AsyncFor, ast.While, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


class Position(NamedTuple):
    code: CodeType
    offset: int

    @property
    def line(self) -> int:
        found = (line for start, end, line in self.code.co_lines() if start <= self.offset < end)
        return next(found, None) or self.code.co_firstlineno

    def among(self, spans: list[range]) -> list[range]:
        """Those of this frame's own function that hold it, the outermost first."""
        line = self.line
        return [each for each in spans if line in each and each.start >= self.code.co_firstlineno]


Stack = list[Position]  # From the outermost frame.


@dataclass
class Outline:
    """The lines of one file."""

    guards: list[range] = field(default_factory=list)  # Blocks whose error the program survives.
    loops: list[range] = field(default_factory=list)
    sums: set[int] = field(default_factory=set)  # Statements that add to something.


def name_of(node: ast.AST) -> str:
    return str(getattr(node, "id", getattr(node, "attr", "")))


def lines_of(first: ast.stmt | ast.expr, last: ast.stmt | ast.expr) -> range:
    return range(first.lineno, (last.end_lineno or last.lineno) + 1)


def may_catch(kinds: list[ast.expr]) -> bool:
    """A variable may hold any class."""
    names = [name_of(each) for kind in kinds for each in getattr(kind, "elts", [kind])]
    return not names or any(not each or CATCHES.fullmatch(each) for each in names)


def is_guard(node: ast.AST) -> bool:
    if isinstance(node, ast.With):
        calls = [each.context_expr for each in node.items if isinstance(each.context_expr, ast.Call)]
        return any(name_of(each.func) == "suppress" and may_catch(each.args) for each in calls)
    return any(
        may_catch([each.type] if each.type else []) and not isinstance(each.body[-1], ast.Raise)
        for each in getattr(node, "handlers", ())
    )


@functools.lru_cache(64)
def outline_of(source: str) -> Outline | None:
    try:
        tree = ast.parse(source)
    except SyntaxError:  # The file has changed.
        return None
    outline = Outline()
    for node in ast.walk(tree):
        if is_guard(node):
            body = vars(node)["body"]
            outline.guards.append(lines_of(body[0], body[-1]))
        elif isinstance(node, LOOPS):
            outline.loops.append(lines_of(node, node))
        elif isinstance(node, ast.AugAssign) or (
            isinstance(node, ast.Call) and re.fullmatch(r"append|extend|(add|sub)\w*_", name_of(node.func))
        ):
            outline.sums.update(lines_of(node, node))
    return outline if source else None


def outline_at(position: Position) -> Outline | None:
    return outline_of("".join(linecache.getlines(position.code.co_filename)))


def may_have_handlers(position: Position) -> bool:
    return bool(getattr(position.code, "co_exceptiontable", True))


def guards_at(position: Position) -> list[range]:
    outline = outline_at(position) if may_have_handlers(position) else None
    return position.among(outline.guards) if outline else []


def shared_depth(earlier: Stack, later: Stack) -> int:
    differing = (
        depth for depth, (one, other) in enumerate(zip(earlier, later, strict=False)) if one != other
    )
    return next(differing, min(len(earlier), len(later)))


def line_reached(earlier: Stack, later: Stack, depth: int) -> int | None:
    """By the frame that `earlier` has at that depth. None if it has returned."""
    shared = shared_depth(earlier, later)
    if shared == len(later) or depth < shared:
        return earlier[depth].line
    return later[depth].line if depth == shared and later[depth].code is earlier[depth].code else None


def has_left_guard(earlier: Stack, later: Stack) -> bool:
    return any(
        not later or line_reached(earlier, later, depth) not in guard
        for depth in range(shared_depth(earlier, later), len(earlier))
        for guard in guards_at(earlier[depth])
    )


def has_gone_back(earlier: Stack, later: Stack, is_same_again: bool) -> bool:
    depth = shared_depth(earlier, later)
    if depth in (len(earlier), len(later)):
        return is_same_again
    return later[depth].code is not earlier[depth].code or later[depth].offset < earlier[depth].offset


def is_guarded_in_loop(earlier: Stack, later: Stack, error: Stack) -> bool:
    """Whether the innermost loop that leads from one to the other catches errors in each turn."""
    for depth in reversed(range(min(shared_depth(earlier, later) + 1, len(earlier)))):
        position, line = earlier[depth], line_reached(earlier, later, depth)
        if (outline := outline_at(position)) is None:
            if may_have_handlers(position):
                return True
        elif loops := [each for each in position.among(outline.loops) if line in each]:
            is_in_loop = line_reached(earlier, error, depth) in loops[-1]
            return any(
                index > depth or guard.start > loops[-1].start
                for stack in ([earlier, error] if is_in_loop else [earlier])
                for index in range(depth, len(stack))
                for guard in guards_at(stack[index])
            )
    return False


def has_moved_on(change: Stack, is_ahead: bool, repeat: Stack, error: Stack) -> bool:
    """`repeat` is of a later change, if any. A change that `is_ahead` of its work may itself get the error."""
    laters = [(error, not is_ahead), (repeat, True)] if repeat else [(error, not is_ahead)]
    return any(
        has_left_guard(change, later)
        or (
            later and has_gone_back(change, later, is_same_again) and is_guarded_in_loop(change, later, error)
        )
        for later, is_same_again in laters
    )


def sums_since(change: Stack, error: Stack) -> Iterator[tuple[CodeType, int]]:
    """The lines that may have added to something between the two, inside a block whose error is caught."""
    if not any(map(guards_at, change)):
        return
    for depth in range(shared_depth(change, error), len(change)):
        position, end = change[depth], line_reached(change, error, depth)
        if outline := outline_at(position):
            start = position.line
            for _, _, line in position.code.co_lines():
                if line in outline.sums and start < line < (end or line + 1):
                    yield position.code, line


def is_sum(change: Stack) -> bool:
    """By the program's statement. A mode or a subclass of PyTorch's has frames of its own beyond that."""
    outer = takewhile(lambda each: not each.code.co_name.startswith("__torch_"), change)
    statements = [each for each in outer if "/torch/" not in each.code.co_filename][-1:]
    return any((outline := outline_at(each)) and each.line in outline.sums for each in statements)
