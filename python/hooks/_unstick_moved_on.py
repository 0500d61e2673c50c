"""Whether a program has taken a change to a tensor as done, by the time that the error comes.

A handler knows that its own block has failed. It knows nothing of a block that had ended without an error,
or of an earlier run of its own block. The first shows in the stacks of the change and of the error, and the
second in the entries to that block. And if a loop or a function counts its runs, the handler takes those
that were counted as done.
"""

import linecache
from collections.abc import Iterable, Iterator
from itertools import takewhile
from types import CodeType
from typing import NamedTuple

from _unstick_outline import Outline, is_library, lines_in, outline_of
from _unstick_try_blocks import was_watched, watched_heads, watches


class Position(NamedTuple):
    frame: int  # Its address, which a later one may get.
    code: CodeType
    offset: int

    @property
    def line(self) -> int:
        found = (line for start, end, line in self.code.co_lines() if start <= self.offset < end)
        return next(found, None) or self.code.co_firstlineno

    def has_frame_of(self, other: "Position") -> bool:
        return self.frame == other.frame and self.code is other.code

    def is_in(self, file: str, function: str) -> bool:
        return self.code.co_name == function and self.code.co_filename.endswith(file)

    def among(self, spans: list[range]) -> list[range]:
        """Those of this frame's own function that hold it, the outermost first."""
        line = self.line
        return [each for each in spans if line in each and each.start >= self.code.co_firstlineno]


Stack = list[Position]  # From the outermost frame.
Lines = set[tuple[CodeType, int]]


class Block(NamedTuple):
    depth: int
    lines: range


def outline_at(position: Position) -> Outline | None:
    watch = watches.get(id(position.code))
    return watch.outline if watch else outline_of(position.code)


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
    return later[depth].line if is_same_frame(earlier, later, depth) else None


def is_same_frame(earlier: Stack, later: Stack, depth: int) -> bool:
    is_there = depth < min(len(earlier), len(later)) and depth <= shared_depth(earlier, later)
    return is_there and earlier[depth].has_frame_of(later[depth])


def tallies_of(change: Stack, of_tensors: Lines) -> Iterator[Block]:
    """What a model's function counts, such as a cache's length, is its state and no record of work."""
    is_in_model = False
    for depth, position in enumerate(change):
        code = position.code
        is_in_model |= code.co_name in ("forward", "_call_impl")
        outline = None if is_library(code.co_filename) else outline_at(position)
        for block, lines, is_loop in outline.tallies if outline else ():
            counts = [each for each in lines if is_loop or (each >= position.line and not is_in_model)]
            if position.among([block]) and any((code, each) not in of_tensors for each in counts):
                yield Block(depth, block)


def has_entered(position: Position, block: range, entered: Stack) -> bool:
    return any(
        each.line == head.line and not (head.is_with and each.offset > position.offset)
        for head in watched_heads(position.code, block)
        for each in entered
        if each.has_frame_of(position)
    )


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


def is_cleaning_up(position: Position) -> bool:
    """A handler takes that as done, even in its own block."""
    outline = outline_at(position) if may_have_handlers(position) else None
    return position.code.co_name in ("__exit__", "__aexit__") or bool(
        outline and position.among(outline.cleanups)
    )


def has_moved_on(change: Stack, time: int, error: Stack, entered: Stack, of_tensors: Lines) -> bool:
    """Blocks were `entered` between the two. The lines `of_tensors` count nothing on the host."""

    def has_left(block: Block) -> bool:
        has_ended = line_reached(change, error, block.depth) not in block.lines
        return has_ended or has_entered(change[block.depth], block.lines, entered)

    def may_have_left(block: Block) -> bool:
        return has_left(block) or not was_watched(change[block.depth].code, block.lines, time)

    if fails_as_one(change, error):
        return False
    if any(is_unreadable(each) or is_cleaning_up(each) for each in change):
        return True
    catcher = catcher_of(error)
    guards = [Block(depth, each) for depth, position in enumerate(change) for each in guards_at(position)]
    if catcher and any(map(may_have_left, tallies_of(change, of_tensors))):
        return True
    if catcher and catcher in guards and is_same_frame(change, error, catcher.depth):
        # A library's other blocks tell the program nothing: an event loop enters one for each step of a task.
        own = [each for each in guards if not is_library(change[each.depth].code.co_filename)]
        return may_have_left(catcher) or any(map(has_left, own))
    return any(map(has_left, guards)) or any(is_around(each, catcher) for each in loops_around(change, error))


def sums_since(change: Stack, error: Stack) -> Iterator[tuple[CodeType, int]]:
    """The lines that may have added to something between the two, inside a block whose error is caught."""
    if fails_as_one(change, error) or not any(map(guards_at, change)):
        return
    for depth in range(shared_depth(change, error), len(change)):
        position, end = change[depth], line_reached(change, error, depth)
        start, own = position.line, lines_in(position.code)
        for each in outline.sums if (outline := outline_at(position)) else ():
            if each.start in own and start <= each.start and (end is None or each.stop <= end):
                yield position.code, each.start


def statement_of(change: Stack) -> Stack:
    """The one that made it, if any."""
    return [each for each in up_to_operation(change) if "/torch/" not in each.code.co_filename][-1:]


def lines_of_changes(changes: Iterable[Stack]) -> Lines:
    """Those that hold no other statement."""
    lines = {(each.code, each.line) for change in changes for each in statement_of(change)}
    return {(code, line) for code, line in lines if ";" not in linecache.getline(code.co_filename, line)}


def is_sum(change: Stack) -> bool:
    return any((outline := outline_at(each)) and each.among(outline.sums) for each in statement_of(change))
