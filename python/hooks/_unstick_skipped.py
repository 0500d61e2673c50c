"""Whether an exception that is raised now would make a thread skip a collective, or an optimiser's step.

This reads the source of each frame: the code that the exception skips, and then the code that follows its
handler. Where it can't tell, it says yes.
"""

import ast
import linecache
import re
from collections.abc import Iterator, Sequence
from types import FrameType
from typing import NamedTuple

from _unstick_flags import LOOPS, changed_by, last_name, steers_collective
from _unstick_reach import (
    MOST_REFERENCES,
    TooMuchError,
    allowance,
    code_communicates,
    communicates,
    is_programs,
)

COLLECTIVE_CODE = re.compile(r"torch\.(optim|nn\.parallel|distributed(?!\.elastic))\b")
# An exception that comes this far may be raised again anywhere.
PASSED_ON = re.compile(r"(threading|asyncio)\b")
CATCHES = re.compile(r"\b(\w*Exception|RuntimeError|AcceleratorError|\w*Cuda\w*|unstick|Fault|Timeout)\b")
UNRELATED = re.compile(r"KeyboardInterrupt|SystemExit|StopIteration|[\w.]*OutOfMemoryError")
SUPPRESSES = re.compile(r"suppress|[rR]aises")

TRIES: tuple[type[ast.Try], ...] = (ast.Try, getattr(ast, "TryStar", ast.Try))  # Python 3.10 has no except*.
YIELDS = (ast.Yield, ast.YieldFrom)
FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)


class Catcher(NamedTuple):
    skipped: Sequence[ast.AST]  # The code whose rest is skipped.
    handler: Sequence[ast.AST]
    is_sure: bool


def has_line(nodes: list[ast.stmt], line: int) -> bool:
    return bool(nodes) and nodes[0].lineno <= line <= (nodes[-1].end_lineno or 0)


def around(tree: ast.AST, line: int) -> list[ast.AST]:
    """The nodes that hold the line, from the innermost to its function or module."""
    nodes: list[ast.AST] = [tree]
    for each in ast.walk(tree):
        if isinstance(each, ast.stmt) and has_line([each], line):
            nodes = [each] if isinstance(each, FUNCTIONS) else [each, *nodes]
    return nodes


def catchers(nodes: list[ast.AST], line: int) -> Iterator[Catcher]:
    """The nodes that may catch the exception, the innermost first."""
    for depth, node in enumerate(nodes):
        if isinstance(node, ast.With | ast.AsyncWith) and has_line(node.body, line):
            yield Catcher(node.body, (), any(SUPPRESSES.search(ast.unparse(each)) for each in node.items))
        if not isinstance(node, TRIES) or not has_line(node.body, line):
            continue
        for handler in node.handlers:
            kinds = {type(each) for each in ast.walk(handler)}
            is_sure = (
                handler.type is None or CATCHES.search(ast.unparse(handler.type))
            ) and ast.Raise not in kinds
            loops = [each for each in nodes[depth:] if isinstance(each, LOOPS)]
            skipped: Sequence[ast.AST] = node.body + node.orelse
            if ast.Return in kinds:
                skipped = nodes[-1:]
            elif loops and kinds & {ast.Break, ast.Continue}:
                skipped = loops[:1] if ast.Break in kinds else loops[0].body
            if not UNRELATED.fullmatch(ast.unparse(handler.type) if handler.type else ""):
                yield Catcher(skipped, handler.body, bool(is_sure))


def rest_of(code: Sequence[ast.AST], line: int) -> Iterator[ast.AST]:
    """What may run from that line on, which takes in the whole of a loop around it."""
    for each in code:
        if getattr(each, "end_lineno", line) < line:
            continue
        if getattr(each, "lineno", 0) >= line or isinstance(each, (*LOOPS, ast.expr)):
            yield each
        else:
            yield from rest_of(list(ast.iter_child_nodes(each)), line)


def nodes_around(frame: FrameType) -> list[ast.AST]:
    """Empty if the source can't be had."""
    source = "".join(linecache.getlines(frame.f_code.co_filename, frame.f_globals))
    try:
        return around(ast.parse(source), frame.f_lineno) if source else []
    except SyntaxError:  # The file has changed.
        return []


def scope_of(frame: FrameType) -> dict[str, object]:
    return {**frame.f_globals, **frame.f_locals}


def would_choose_otherwise(frame: FrameType | None, flags: set[str]) -> bool:
    """For the frame that catches the exception, and then for its callers."""
    returner = None  # The function that this frame has called, if its result may be a flag.
    while frame is not None:
        if is_programs(frame.f_globals.get("__name__")) and (nodes := nodes_around(frame)):
            line, code = frame.f_lineno, frame.f_code
            if returner is not None:
                calls = [
                    each for each in ast.walk(nodes[-1]) if isinstance(each, ast.Call) and each.lineno == line
                ]
                called = {last_name(each.func) for each in calls} - {""}
                flags |= called & {returner} or called
            if steers_collective(nodes[-1], line, flags, scope_of(frame)):
                return True
            has_result = any(isinstance(each, ast.Return) and each.value for each in ast.walk(nodes[-1]))
            returner = code.co_name if has_result or code.co_name == "<lambda>" else None
            # A caller has its own variables, but may have passed one that has been changed.
            flags -= set(code.co_varnames[code.co_argcount :])
        frame = frame.f_back
    return False


def read_frames(frame: FrameType | None) -> bool:
    has_skipped = False  # In the frames so far, which the exception would have left.
    flags: set[str] = set()  # What those were to set.
    while frame is not None:
        module = str(frame.f_globals.get("__name__"))
        if PASSED_ON.match(module):
            return True
        has_skipped |= bool(COLLECTIVE_CODE.match(module))
        if is_programs(module):
            scope, line = scope_of(frame), frame.f_lineno
            nodes = nodes_around(frame)
            if not nodes:
                has_skipped = has_skipped or code_communicates(frame.f_code, scope)
                if has_skipped and getattr(frame.f_code, "co_exceptiontable", True):
                    return True
            for skipped, handler, is_sure in catchers(nodes, line):
                differs = [*rest_of(skipped, line), *handler]
                # A generator that leaves an item out has its consumer skip a step.
                has_yield = any(isinstance(one, YIELDS) for each in differs for one in ast.walk(each))
                if has_skipped or has_yield or communicates(differs, scope):
                    return True
                if would_choose_otherwise(frame, flags | changed_by(differs)):
                    return True
                if is_sure:
                    return False
            rest = list(rest_of(nodes[-1:], line))
            has_skipped = has_skipped or communicates(rest, scope)
            flags |= changed_by(rest) - {*frame.f_code.co_varnames, *frame.f_code.co_cellvars}
        elif has_skipped and module.startswith("unittest"):
            return True
        frame = frame.f_back
    return False


def would_skip_collective(frame: FrameType | None) -> bool:
    """False if nothing catches the exception, since the process then ends."""
    allowance.references = MOST_REFERENCES
    try:
        return read_frames(frame)
    except (TooMuchError, RuntimeError):  # The latter if another thread has changed what was being read.
        return True
