"""Whether an exception that is raised now would make a thread skip a collective, or an optimiser's step.

This reads the source of each frame: the code that the exception skips, and then the code that follows its
handler. It says no only if all that runs differently is known to be harmless.
"""

import ast
import inspect
import linecache
import re
import sys
from collections.abc import Iterator, Sequence
from types import FrameType
from typing import NamedTuple

from _unstick_code import (
    FUNCTIONS,
    LOOPS,
    SUPPRESSES,
    YIELDS,
    Routine,
    Scope,
    TooMuchError,
    allowance,
    has_line,
    is_programs,
    jumps_out_of,
    last_name,
    parsed,
    source_of,
    value_of,
    walk,
)
from _unstick_flags import COPY, Flags, Shared, frame_variables
from _unstick_harm import may_harm
from _unstick_known import is_known
from _unstick_program import Program
from _unstick_reach import search_from

COLLECTIVE_CODE = re.compile(r"torch\.(optim|nn\.parallel|distributed(?!\.elastic))\b")
# An exception that comes this far may be raised again anywhere.
PASSED_ON = re.compile(r"(threading|asyncio)\b")
# A result that comes this far may be tested anywhere.
KEEPS_RESULT = re.compile(r"(concurrent|asyncio|multiprocessing\.pool)\b")
CATCHES = re.compile(r"\b(\w*Exception|RuntimeError|AcceleratorError|\w*Cuda\w*|unstick|Fault|Timeout)\b")
UNRELATED = re.compile(r"KeyboardInterrupt|SystemExit|StopIteration|[\w.]*OutOfMemoryError")

TRIES: tuple[type[ast.Try], ...] = (ast.Try, getattr(ast, "TryStar", ast.Try))  # Python 3.10 has no except*.


class Catcher(NamedTuple):
    skipped: Sequence[ast.AST]  # The code whose rest is skipped.
    handler: Sequence[ast.AST]
    is_sure: bool
    managers: Sequence[ast.withitem] = ()


def around(tree: ast.AST, line: int) -> list[ast.AST]:
    """The nodes that hold the line, from the innermost to its function or module."""
    nodes: list[ast.AST] = [tree]
    for each in ast.walk(tree):
        if isinstance(each, ast.stmt) and has_line([each], line):
            nodes = [each] if isinstance(each, FUNCTIONS) else [each, *nodes]
    return nodes


def widened(
    skipped: Sequence[ast.AST], handler: Sequence[ast.AST], outer: list[ast.AST], line: int
) -> Sequence[ast.AST]:
    """A jump that only some ranks take has them differ in all the code that it passes over."""
    jumps = jumps_out_of([*rest_of(skipped, line), *handler])
    loops = [each for each in outer if isinstance(each, LOOPS)]
    if ast.Return in jumps:
        return outer[-1:]
    if jumps and loops:
        return loops[:1] if ast.Break in jumps else loops[0].body
    return skipped


def catchers(nodes: list[ast.AST], line: int) -> Iterator[Catcher]:
    """The nodes that may catch the exception, the innermost first."""
    for depth, node in enumerate(nodes):
        outer = nodes[depth:]
        if isinstance(node, ast.With | ast.AsyncWith) and has_line(node.body, line):
            is_suppressed = any(SUPPRESSES.search(ast.unparse(each)) for each in node.items)
            yield Catcher(widened(node.body, (), outer, line), (), is_suppressed, node.items)
        if not isinstance(node, TRIES):
            continue
        for handler in node.handlers if has_line(node.body, line) else ():
            kind = ast.unparse(handler.type) if handler.type else "BaseException"
            is_sure = CATCHES.search(kind) and not any(
                isinstance(each, ast.Raise) for each in ast.walk(handler)
            )
            if not UNRELATED.fullmatch(kind):
                skipped = widened(node.body + node.orelse, handler.body, outer, line)
                yield Catcher(skipped, handler.body, bool(is_sure))
        if jumps_out_of(node.finalbody):  # Such a jump drops the exception.
            yield Catcher(nodes[-1:], (), is_sure=False)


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
    code = frame.f_code
    trees = parsed("".join(linecache.getlines(code.co_filename, frame.f_globals)))
    if lambdas := code.co_name == "<lambda>" and trees.get((code.co_firstlineno, code.co_name)):
        return [lambdas]
    tree = trees.get((0, "<module>"))
    return around(tree, frame.f_lineno) if tree else []


def scope_of(frame: FrameType) -> dict[str, object]:
    variables = frame.f_locals
    if frame.f_code.co_flags & inspect.CO_OPTIMIZED:
        frame_variables()[id(variables)] = variables
    return {**frame.f_globals, **variables, COPY: True}


def is_foreign(manager: ast.withitem, scope: Scope) -> bool:
    """Whether its exit is neither known nor there to be read."""
    named = getattr(manager.context_expr, "func", manager.context_expr)
    value = value_of(named, scope)
    return may_harm([named], scope) if value is None else not is_known(value)


def exits_of(manager: ast.withitem, scope: Scope) -> Iterator[tuple[list[ast.AST], Routine]]:
    """The code that may be given the exception: an `__exit__`, or what follows a generator's `yield`."""
    named = getattr(manager.context_expr, "func", manager.context_expr)
    known = [value_of(each, scope) for each in (named, manager.optional_vars)]
    nodes = [named if known[0] is None else ast.Name("<known>")]
    search, values = search_from(nodes, {**scope, "<known>": known})
    list(values)
    owner = value_of(getattr(named, "value", None), scope)
    given = [value_of(each, scope) for each in walk(getattr(manager.context_expr, "args", ()))]
    for code, its_scope in search.routines:
        is_exit = code.co_name in ("__exit__", "__aexit__")
        is_generator = code.co_flags & (inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR)
        tree = source_of(code) if is_exit or is_generator else None
        if tree and (is_exit or "contextmanager" in ast.unparse(tree).partition("def ")[0]):
            line = min((each.lineno for each in ast.walk(tree) if isinstance(each, YIELDS)), default=0)
            unbound = (name for name in code.co_varnames[: code.co_argcount] if its_scope.get(name) is None)
            variables = {**dict.fromkeys(unbound, given), "self": [owner, *known, *given]}
            yield list(rest_of([tree], line)), Routine(code, {**its_scope, **variables})


def steers_callers(frame: FrameType | None, shared: Shared, start: Flags | None = None) -> bool:
    """For that frame and then its callers. `start` has its own flags, unless it is another thread's."""
    returner = None  # The function that this frame has called, if its result may be a flag.
    while frame is not None:
        module = str(frame.f_globals.get("__name__"))
        nodes = nodes_around(frame) if is_programs(module) else []
        if returner is not None and (KEEPS_RESULT.match(module) or (is_programs(module) and not nodes)):
            return True
        if nodes:
            line, code = frame.f_lineno, frame.f_code
            flags = Flags(Routine(code, scope_of(frame)), shared)
            if start:
                flags.local, flags.has_result, start = set(start.local), start.has_result, None
            if returner is not None:
                calls = (each for each in ast.walk(nodes[-1]) if isinstance(each, ast.Call))
                called = {last_name(each.func) for each in calls if each.lineno == line} - {""}
                flags.called = called & {returner} or called
            if flags.steers(nodes[-1], line):
                return True
            is_lambda = returner is not None and code.co_name == "<lambda>"
            returner = code.co_name if flags.has_result or is_lambda else None
        frame = frame.f_back
    return False


def would_choose_otherwise(frame: FrameType, flags: Flags, threads: list[FrameType]) -> bool:
    # Another thread may test a flag before this one has had the ranks agree on it.
    if any(steers_callers(each, flags.shared.fork()) for each in threads):
        return True
    shared = flags.shared.fork()
    if steers_callers(frame, shared, flags) or shared.steers_elsewhere():
        return True
    # Only now is it known which functions return a flag.
    again = flags.shared.fork()
    again.names |= again.program.results
    return bool(again.program.results) and (steers_callers(frame, again, flags) or again.steers_elsewhere())


def read_frames(frame: FrameType | None, threads: list[FrameType]) -> bool:
    has_skipped = False  # In the frames so far, which the exception would have left.
    left: list[tuple[list[ast.AST], Routine]] = []  # What else those would have run, or now run.
    program = Program()
    while frame is not None:
        module = str(frame.f_globals.get("__name__"))
        if PASSED_ON.match(module):
            return True
        has_skipped |= bool(COLLECTIVE_CODE.match(module))
        if is_programs(module):
            scope, line = scope_of(frame), frame.f_lineno
            routine, nodes = Routine(frame.f_code, scope), nodes_around(frame)
            if not nodes:
                has_skipped = True
                if getattr(frame.f_code, "co_exceptiontable", True):
                    return True
            for skipped, handler, is_sure, managers in catchers(nodes, line):
                differs = [*rest_of(skipped, line), *handler]
                # A generator that leaves an item out has its consumer skip a step.
                has_yield = any(isinstance(each, YIELDS) for each in walk(differs))
                if has_skipped or has_yield or may_harm(differs, scope):
                    return True
                flags = Flags(routine, Shared(program))
                flags.has_result = ast.Return in jumps_out_of(differs) and any(
                    isinstance(each, ast.Return) and each.value for each in ast.walk(nodes[-1])
                )
                for manager in managers:
                    if is_foreign(manager, scope):
                        return True
                    for code, its in exits_of(manager, scope):
                        if may_harm(code, its.scope):
                            return True
                        left.append((code, its))
                        if manager.optional_vars:
                            flags.mark(manager.optional_vars, is_in_place=True)
                for code, its in left:
                    ended = Flags(its, flags.shared)
                    ended.local_shapes = {}  # A later call starts with new variables.
                    ended.mark_changes(code)
                flags.mark_changes(differs)
                if would_choose_otherwise(frame, flags, threads):
                    return True
                if is_sure:
                    return False
            rest = list(rest_of(nodes[-1:], line))
            has_skipped = has_skipped or may_harm(rest, scope)
            left.append((rest, routine))
        elif has_skipped and module.startswith("unittest"):
            return True
        frame = frame.f_back
    return False


def other_threads(frame: FrameType | None) -> list[FrameType]:
    def stack(top: FrameType | None) -> Iterator[tuple[int, int]]:
        while top is not None:
            yield id(top.f_code), top.f_lineno
            top = top.f_back

    own = set(stack(frame))
    return [each for each in sys._current_frames().values() if not own <= set(stack(each))]


def would_skip_collective(frame: FrameType | None) -> bool:
    """False if nothing catches the exception, since the process then ends."""
    allowance.renew()
    try:
        return read_frames(frame, other_threads(frame))
    except (TooMuchError, RuntimeError):  # The latter if another thread has changed what was being read.
        return True
