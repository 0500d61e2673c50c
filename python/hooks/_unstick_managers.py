"""Whether the manager of a `with` in the program's own code may swallow an error."""

import ast
import inspect
import re
import sys
from contextlib import suppress
from typing import Any

# Those that are made by a function, or kept in a variable, so that their source can't be found.
HARMLESS = re.compile(
    r"torch\..*|(.*[._])?(autocast|accumulate|no_sync|stream|open|r?lock|mutex|semaphore|condition)",
    re.IGNORECASE,
)
GENERATOR_CATCHES = re.compile(
    r"^\s*(except|with|async with|return|yield from)\b|finally:.*\breturn\b", re.MULTILINE
)
EXIT_CATCHES = re.compile(r"\breturn\b(?! *(False|None)? *(#.*)?$)", re.MULTILINE)


def find(path: str, file: str) -> Any:
    """A notebook's cell has no module of its own."""
    modules = (each for each in list(sys.modules.values()) if inspect.ismodule(each))
    own = (each for each in modules if inspect.getattr_static(each, "__file__", None) == file)
    found: Any = next(own, sys.modules["__main__"])
    for each in path.split("."):
        found = inspect.getattr_static(found, each)
    return found


def may_swallow(maker: ast.expr, file: str) -> bool:
    """`maker` is the manager, or what is called to make it. One that can't be read may."""
    path = ast.unparse(maker)
    if HARMLESS.fullmatch(path):
        return False
    with suppress(Exception):  # It may be any object, and its file may have been edited.
        found = find(path, file)
        if found.__module__.startswith("torch."):
            return False
        if inspect.isfunction(found):
            function = inspect.unwrap(found)
            is_generator = inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)
            return not is_generator or bool(GENERATOR_CATCHES.search(inspect.getsource(function)))
        kind = found if inspect.isclass(found) else type(found)
        exits = [getattr(kind, each) for each in ("__exit__", "__aexit__") if hasattr(kind, each)]
        return not exits or any(EXIT_CATCHES.search(inspect.getsource(each)) for each in exits)
    return True
