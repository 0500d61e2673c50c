"""Has the interpreter report each entry to a block that catches errors, or that counts its runs.

See src/lost_work/try_blocks.hpp. Code is watched once it has changed an older tensor or run a backward pass.
"""

import linecache
import sys
import weakref
from ctypes import c_int, c_uint64, py_object
from functools import cache
from types import CodeType
from typing import Any, NamedTuple

from _unstick_outline import Head, Outline, forget_file, is_library, lines_in, outline_of
from _unstick_tensors import library, tick

TOOLS = (5, 4, 3)  # The others are for debuggers, coverage and profilers.

monitoring: Any = getattr(sys, "monitoring", None)  # Before Python 3.12, the library asks for no watch.
take_kept_code = library.unstick_python_take_kept_code
take_kept_code.restype = py_object


class Watch(NamedTuple):
    outline: Outline  # The file may be edited later.
    heads: list[Head]
    since: int


# By the address of the code.
watches: dict[int, Watch] = {}
seen: set[int] = set()


@cache
def own_tool() -> int | None:
    tool = next((each for each in TOOLS if monitoring.get_tool(each) is None), None)
    if tool is not None:
        monitoring.use_tool_id(tool, "unstick")
        # All of it is native, since PyTorch's compiler would look into a frame of Python's.
        on_line = library.unstick_python_record_line
        on_line.argtypes = (py_object, c_int)
        on_line.restype = (monitoring.DISABLE, None).__getitem__
        monitoring.register_callback(tool, monitoring.events.LINE, on_line)
    return tool


def may_catch(code: CodeType) -> bool:
    """To parse every library's files would slow the program's start."""
    if not code.co_exceptiontable:
        return False
    lines = linecache.getlines(code.co_filename)[code.co_firstlineno - 1 : max(lines_in(code), default=0)]
    return any("except" in each or "suppress" in each for each in lines)


def watch(code: CodeType) -> None:
    outline = outline_of(code) if not is_library(code.co_filename) or may_catch(code) else None
    own = lines_in(code) if outline else set()
    heads = [each for each in outline.heads if each.line in own] if outline else []
    if outline and heads and (tool := own_tool()) is not None:
        for each in heads:
            library.unstick_python_add_first_line(py_object(code), each.line)
        monitoring.set_local_events(tool, code, monitoring.events.LINE)
        watches[id(code)] = Watch(outline, heads, tick())


def forget(address: int, file: str) -> None:
    """A program may run generated files without end."""
    seen.discard(address)
    watches.pop(address, None)
    forget_file(file)
    library.unstick_python_forget_code(c_uint64(address))


def watch_stack(stack: list[CodeType]) -> None:
    for code in stack:
        if id(code) not in seen:
            watch(code)
            seen.add(id(code))
            weakref.finalize(code, forget, id(code), code.co_filename).atexit = False


def latest_watch_before(time: int) -> int:
    return max((each.since for each in list(watches.values()) if each.since < time), default=0)


def watched_heads(code: CodeType, block: range) -> list[Head]:
    return [each for each in watches[id(code)].heads if each.block == block] if id(code) in watches else []


def was_watched(code: CodeType, block: range, time: int) -> bool:
    return bool(watched_heads(code, block)) and watches[id(code)].since <= time
