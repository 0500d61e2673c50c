"""Whether a program has taken a change to a tensor as done, by the time that the error comes.

A handler knows that its own block has failed. It knows nothing of a block that had ended without an error,
or of an earlier turn of the loop around it. Both show in the stacks of the change and of the error.
"""

import linecache
import os
from collections.abc import Iterator
from itertools import takewhile
from types import CodeType
from typing import NamedTuple

from _unstick_outline import Outline, outline_of


class Position(NamedTuple):
    code: CodeType
    offset: int

    @property
    def line(self) -> int:
        found = (line for start, end, line in self.code.co_lines() if start <= self.offset < end)
        return next(found, None) or self.code.co_firstlineno

    def is_in(self, file: str, function: str) -> bool:
        return self.code.co_name == function and self.code.co_filename.endswith(file)

    def among(self, spans: list[range]) -> list[range]:
        """Those of this frame's own function that hold it, the outermost first."""
        line = self.line
        return [each for each in spans if line in each and each.start >= self.code.co_firstlineno]


Stack = list[Position]  # From the outermost frame.


class Block(NamedTuple):
    depth: int
    lines: range


def outline_at(position: Position) -> Outline | None:
    return outline_of(position.code.co_filename)


def may_have_handlers(position: Position) -> bool:
    return bool(getattr(position.code, "co_exceptiontable", True))


def guards_at(position: Position) -> list[range]:
    outline = outline_at(position) if may_have_handlers(position) else None
    return position.among(outline.guards) if outline else []


def up_to_operation(stack: Stack) -> Stack:
    """A mode or a subclass of PyTorch's has frames of its own within an operation."""
    return list(takewhile(lambda each: not each.code.co_name.startswith("__torch_"), stack))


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


def is_same_frame(earlier: Stack, later: Stack, depth: int) -> bool:
    shared = shared_depth(earlier, later)
    return depth < shared or (depth == shared < len(earlier) and earlier[depth].code is later[depth].code)


def has_left_guard(change: Stack, error: Stack) -> bool:
    return any(
        line_reached(change, error, depth) not in guard
        for depth in range(shared_depth(change, error), len(change))
        for guard in guards_at(change[depth])
    )


def has_gone_back(earlier: Stack, later: Stack, is_same_again: bool) -> bool:
    depth = shared_depth(earlier, later)
    if depth in (len(earlier), len(later)):
        return is_same_again
    return later[depth].code is not earlier[depth].code or later[depth].offset < earlier[depth].offset


def loops_around(earlier: Stack, later: Stack) -> Iterator[Block]:
    """Those that hold both, the innermost first."""
    for depth in reversed(range(min(shared_depth(earlier, later) + 1, len(earlier)))):
        position, line = earlier[depth], line_reached(earlier, later, depth)
        if outline := outline_at(position):
            yield from (Block(depth, each) for each in position.among(outline.loops)[::-1] if line in each)


def catcher_of(error: Stack) -> Block | None:
    for depth in reversed(range(len(error))):
        if guards := guards_at(error[depth]):
            return Block(depth, guards[-1])
    return None


def is_around(loop: Block, catcher: Block | None) -> bool:
    return catcher is not None and (loop.depth, loop.lines.start) < (catcher.depth, catcher.lines.start)


def is_library(position: Position) -> bool:
    file = position.code.co_filename
    return "-packages/" in file or file.startswith(os.path.dirname(linecache.__file__) + os.sep)


def may_be_skipped(one: Stack, other: Stack) -> bool:
    """Whether a turn of a loop may run `other` without `one`."""
    for depth in range(shared_depth(other, one), len(up_to_operation(one))):
        position = one[depth]
        outline = None if is_library(position) else outline_at(position)
        line = other[depth].line if is_same_frame(other, one, depth) else None
        if outline and any(line not in each for each in position.among(outline.branches)):
            return True
    return False


def fails_as_one(change: Stack, error: Stack) -> bool:
    """An attempt, a test or a notebook's cell waits at its end, so its error is for all that it has done."""
    waits = (("/unstick/_losses.py", "collect"), ("/unstick/_attempt.py", "finish"))
    return any(each.is_in(*wait) for each in error for wait in waits) or any(
        line_reached(change, error, depth) in attempt
        for depth, position in enumerate(change)
        if may_have_handlers(position) and (outline := outline_at(position))
        for attempt in position.among(outline.attempts)
    )


def is_unreadable(position: Position) -> bool:
    is_own = position.code.co_filename.startswith(("<frozen", "<_unstick"))
    return may_have_handlers(position) and not is_own and outline_at(position) is None


def has_moved_on(change: Stack, is_ahead: bool, repeat: Stack, error: Stack) -> bool:
    """`repeat` is of a later change, if any. One that `is_ahead` of its work may itself get the error."""
    if fails_as_one(change, error):
        return False
    if any(map(is_unreadable, change)):
        return True
    catcher = catcher_of(error)
    is_inside = (
        catcher
        and is_same_frame(change, error, catcher.depth)
        and change[catcher.depth].line in catcher.lines
    )
    if not is_inside and has_left_guard(change, error):
        return True

    def holds_catcher(loop: Block | None) -> bool:
        if loop is None or not is_around(loop, catcher):
            return False
        return line_reached(change, error, loop.depth) in loop.lines

    return any(
        has_gone_back(change, later, is_same_again) and holds_catcher(next(loops_around(change, later), None))
        for later, is_same_again in ((error, not is_ahead), (repeat, True))
        if later
    )


def is_one_turn(change: Stack, is_ahead: bool, repeat: Stack, error: Stack) -> bool:
    """Whether the stacks rule out a later turn, which would have made the change again.

    That the wait is in every turn is not enough, since it may have been for the host's data.
    """
    return not (
        repeat
        or has_gone_back(change, error, not is_ahead)
        or may_be_skipped(change, error)
        or may_be_skipped(error, change)
    )


def is_models_own(change: Stack) -> bool:
    """Whether a module's `forward` made it, and not a hook, which keeps things for the program."""
    names = (each.code.co_name for each in reversed(change))
    return next((each for each in names if each in ("forward", "_call_impl")), None) == "forward"


def is_models_state(written: Stack, change: Stack, error: Stack) -> bool:
    """A graph that the program replays itself counts only if no turn can skip the wait."""
    return is_models_own(written) and (is_models_own(change) or not may_be_skipped(error, change))


def may_span_turns(change: Stack, error: Stack) -> bool:
    """Whether both are in a loop that catches errors, and so may be in different turns of it."""
    catcher = catcher_of(error)
    return not fails_as_one(change, error) and any(
        is_around(each, catcher) for each in loops_around(change, error)
    )


def sums_since(change: Stack, error: Stack) -> Iterator[tuple[CodeType, int]]:
    """The lines that may have added to something between the two, inside a block whose error is caught."""
    if fails_as_one(change, error) or not any(map(guards_at, change)):
        return
    for depth in range(shared_depth(change, error), len(change)):
        position, end = change[depth], line_reached(change, error, depth)
        start, own = position.line, {line for _, _, line in position.code.co_lines()}
        for each in outline.sums if (outline := outline_at(position)) else ():
            if each.start in own and start < each.start and (end is None or each.stop <= end):
                yield position.code, each.start


def is_sum(change: Stack) -> bool:
    statements = [each for each in up_to_operation(change) if "/torch/" not in each.code.co_filename][-1:]
    return any((outline := outline_at(each)) and each.among(outline.sums) for each in statements)
