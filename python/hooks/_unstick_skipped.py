"""Whether an exception that is raised now would make a thread skip a collective, or an optimiser's step.

This reads the source of each frame, out to the one that catches the exception. It goes by names, and follows
functions that the skipped code names. Where it can't tell, it says yes.
"""

import ast
import inspect
import linecache
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from types import CodeType, FrameType

COLLECTIVE = re.compile(
    r"_?(all_?(reduce|gather|to_all)|reduce_scatter|gather_for_metrics)\w*|(manual_)?backward|step|(monitored_)?barrier"
)
# These count only beside the name of torch.distributed itself, since tensors and sockets have them too.
COLLECTIVE_OF_MODULE = re.compile(r"(broadcast|gather|scatter|reduce|batch_isend|i?send|i?recv)\w*")
COLLECTIVE_CODE = re.compile(r"torch\.(optim|nn\.parallel|distributed(?!\.elastic))\b")
# An exception that comes this far may be raised again anywhere.
PASSED_ON = re.compile(r"(threading|asyncio)\b")
CATCHES = re.compile(r"\b(\w*Exception|RuntimeError|AcceleratorError|\w*Cuda\w*|unstick|Fault|Timeout)\b")
UNRELATED = re.compile(r"KeyboardInterrupt|SystemExit|StopIteration|[\w.]*OutOfMemoryError")
SUPPRESSES = re.compile(r"suppress|[rR]aises")

LOOPS = (ast.For, ast.AsyncFor, ast.While)
FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)


def is_programs(module: object) -> bool:
    """PyTorch, unstick and the standard library pass exceptions on, and make no collectives unasked."""
    package = str(module).partition(".")[0]
    return package not in sys.stdlib_module_names and not re.fullmatch(r"torch|_?unstick\w*", package)


def names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names + code.co_freevars
    for each in code.co_consts:
        if isinstance(each, CodeType):
            yield from names_in(each)


def communicates(names: Iterable[str], scope: Mapping[str, object], seen: set[CodeType]) -> bool:
    names = set(names)
    values = [scope[each] for each in names if each in scope]
    known = set(map(id, values))
    for owner in values:  # This grows meanwhile.
        for each in (inspect.getattr_static(owner, name, None) for name in names):
            if id(each) not in known:
                known.add(id(each))
                values.append(each)
    has_module = any(each is sys.modules["torch.distributed"] for each in values)
    if any(
        COLLECTIVE.fullmatch(each) or (has_module and COLLECTIVE_OF_MODULE.fullmatch(each)) for each in names
    ):
        return True
    for value in values:
        if any(each.__name__ in ("DistributedDataParallel", "FSDPModule") for each in type(value).__mro__):
            return True
        if not inspect.isfunction(value):
            continue
        function = inspect.unwrap(value)
        if str(function.__module__).startswith("torch.distributed"):
            if COLLECTIVE.fullmatch(function.__name__) or COLLECTIVE_OF_MODULE.fullmatch(function.__name__):
                return True
        elif (
            is_programs(function.__module__)
            and inspect.isfunction(function)
            and function.__code__ not in seen
        ):
            seen.add(function.__code__)
            if communicates(names_in(function.__code__), {**scope, **function.__globals__}, seen):
                return True
    return False


def has_line(nodes: list[ast.stmt], line: int) -> bool:
    return bool(nodes) and nodes[0].lineno <= line <= (nodes[-1].end_lineno or 0)


def around(tree: ast.AST, line: int) -> list[ast.AST]:
    """The nodes that hold the line, from the innermost to its function or module."""
    nodes: list[ast.AST] = [tree]
    for each in ast.walk(tree):
        if isinstance(each, ast.stmt) and has_line([each], line):
            nodes = [each] if isinstance(each, FUNCTIONS) else [each, *nodes]
    return nodes


def catchers(nodes: list[ast.AST], line: int) -> Iterator[tuple[Sequence[ast.AST], bool]]:
    """For each node that may catch the exception: the code whose rest is skipped, and whether it must."""
    for depth, node in enumerate(nodes):
        if isinstance(node, ast.With | ast.AsyncWith) and has_line(node.body, line):
            yield node.body, any(SUPPRESSES.search(ast.unparse(each)) for each in node.items)
        if not isinstance(node, ast.Try) or not has_line(node.body, line):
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
                yield skipped, bool(is_sure)


def called_from(line: int, code: Sequence[ast.AST]) -> Iterator[str]:
    """The names in the calls from that line on, or from the start of a loop around it."""
    nodes = [each for top in code for each in ast.walk(top)]
    start = min(
        [line, *(each.lineno for each in nodes if isinstance(each, LOOPS) and has_line([each], line))]
    )
    for call in nodes:
        if isinstance(call, ast.Call) and (call.end_lineno or 0) >= start:
            for each in ast.walk(call.func):
                if isinstance(each, ast.Name | ast.Attribute):
                    yield each.id if isinstance(each, ast.Name) else each.attr


def nodes_around(frame: FrameType) -> list[ast.AST]:
    """Empty if the source can't be had."""
    source = "".join(linecache.getlines(frame.f_code.co_filename, frame.f_globals))
    try:
        return around(ast.parse(source), frame.f_lineno) if source else []
    except SyntaxError:  # The file has changed.
        return []


def would_skip_collective(frame: FrameType | None) -> bool:
    """False if nothing catches the exception, since the process then ends."""
    has_skipped = False  # In the frames so far, which the exception would have left.
    while frame is not None:
        module = str(frame.f_globals.get("__name__"))
        if PASSED_ON.match(module):
            return True
        has_skipped |= bool(COLLECTIVE_CODE.match(module))
        if is_programs(module):
            scope, line = {**frame.f_globals, **frame.f_locals}, frame.f_lineno
            nodes = nodes_around(frame)
            if not nodes:
                has_skipped = has_skipped or communicates(names_in(frame.f_code), scope, set())
                if has_skipped and getattr(frame.f_code, "co_exceptiontable", True):
                    return True
            for skipped, is_sure in catchers(nodes, line):
                if has_skipped or communicates(called_from(line, skipped), scope, set()):
                    return True
                if is_sure:
                    return False
            has_skipped = has_skipped or communicates(called_from(line, nodes[-1:]), scope, set())
        elif has_skipped and module.startswith("unittest"):
            return True
        frame = frame.f_back
    return False
