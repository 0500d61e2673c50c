"""Has the interpreter tell the library of each entry to a block that catches errors.

See src/lost_work/try_blocks.hpp. Only code that has changed an older tensor in such a block is watched.
"""

import linecache
import sys
from ctypes import c_int, c_uint64, py_object
from functools import cache
from traceback import walk_stack
from types import CodeType
from typing import Any, NamedTuple

from _unstick_outline import is_library, outline_of
from _unstick_tensors import library

TOOLS = (5, 4, 3)  # The others are for debuggers, coverage and profilers.

monitoring: Any = getattr(sys, "monitoring", None)  # From Python 3.12.
library.unstick_python_tick.restype = c_uint64


class Watch(NamedTuple):
    code: CodeType  # Kept, so that no other gets its address.
    since: int


watches: dict[int, Watch] = {}


@cache
def own_tool() -> int | None:
    tool = next((each for each in TOOLS if monitoring and monitoring.get_tool(each) is None), None)
    if tool is not None:
        monitoring.use_tool_id(tool, "unstick")
        # All of it is native, since PyTorch's compiler would look into a frame of Python's.
        on_line = library.unstick_python_record_line
        on_line.argtypes = (py_object, c_int)
        on_line.restype = (monitoring.DISABLE, None).__getitem__
        monitoring.register_callback(tool, monitoring.events.LINE, on_line)
    return tool


def first_lines(code: CodeType, line: int) -> list[int]:
    """Of all the code's blocks, if one of them holds that line."""
    file, own = code.co_filename, {each for _, _, each in code.co_lines() if each}
    text = "".join(linecache.getlines(file)[code.co_firstlineno - 1 : max(own, default=0)])
    # To parse every library's files would slow the program's start.
    may_catch = not is_library(file) or "except" in text or "suppress" in text
    outline = outline_of(file) if may_catch else None
    if not outline or not any(line in each for each in outline.guards):
        return []
    return [each for each in outline.first_lines if each in own]


def watch_stack(thread: int) -> None:
    for frame, line in walk_stack(sys._current_frames()[thread]) if monitoring else ():
        code = frame.f_code
        if id(code) in watches or not getattr(code, "co_exceptiontable", None):
            continue
        if (lines := first_lines(code, line)) and (tool := own_tool()) is not None:
            for each in lines:
                library.unstick_python_add_first_line(py_object(code), each)
            monitoring.set_local_events(tool, code, monitoring.events.LINE)
            watches[id(code)] = Watch(code, library.unstick_python_tick())


def was_watched(code: CodeType, time: int) -> bool:
    return id(code) in watches and watches[id(code)].since < time
