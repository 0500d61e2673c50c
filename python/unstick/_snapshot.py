"""Saves state for an attempt, and puts it back in the same objects."""

import sys
from collections import deque
from collections.abc import Callable, Iterator, ValuesView
from contextlib import ExitStack
from functools import cache, lru_cache, partial
from numbers import Number
from typing import Any

PLAIN = {bool, int, float, str, type(None)}
CONTAINERS, FIXED_CONTAINERS = (dict, list, deque), (tuple, ValuesView)
LEFT_ALONE = PLAIN | {set}

# python/hooks doesn't give up on the half-updated weights that these have seen.
open_snapshots: set["Snapshot"] = set()


def refill(container: Any, contents: Any) -> None:
    """Another thread may be using a module, whose attributes must not vanish meanwhile."""
    if not isinstance(container, dict):
        container.clear()
        container.extend(contents)
        return
    for key in container.keys() - contents.keys():
        del container[key]
    for key, value in contents.items():
        container[key] = value


@lru_cache(maxsize=1024)
def without_hooks(names: tuple[str, ...]) -> list[str]:
    """Most of a module's attributes are its hooks, and a model has few kinds of module."""
    return [each for each in names if "_hooks" not in each]


@cache
def saver_of_torch() -> Callable[["Snapshot", object], bool]:
    from ._torch import save

    return save


class Snapshot(ExitStack):
    def __init__(self) -> None:
        super().__init__()
        self.steps: list[Callable[[], object]] = []
        self.first_steps: list[Callable[[], object]] = []
        self.ddps: list[Any] = []  # The DistributedDataParallel modules among the state.
        self.uncopied: list[Any] = []  # Tensors that are copied together, at the end.
        self.seen: dict[int, object] = {}
        for each in (self.steps, self.first_steps, self.uncopied, self.seen):
            self.callback(each.clear)

    def take(self, state: object) -> None:
        open_snapshots.add(self)
        self.callback(open_snapshots.discard, self)
        self.save(state)
        if self.uncopied:
            from ._torch import copy_together

            copy_together(self)

    def save(self, value: object, is_given: bool = True) -> None:
        """What a framework keeps inside its objects, and is not known here, is left as it is."""
        if type(value) in PLAIN or id(value) in self.seen:
            return
        self.seen[id(value)] = value
        if isinstance(value, CONTAINERS):
            self.save_container(value, is_given)
        elif isinstance(value, FIXED_CONTAINERS) or (is_given and isinstance(value, Iterator)):
            for each in value:
                self.save(each, is_given)
        elif self.save_of_torch(value) or self.save_of_cupy(value):
            pass
        elif is_given and not isinstance(value, Number | str):
            raise TypeError(
                f"an attempt can't put back a {type(value).__name__}: it takes PyTorch's tensors, modules, "
                "optimisers, scalers, schedulers and generators, and CuPy's arrays"
            )

    def restore(self) -> None:
        for step in self.first_steps + self.steps:
            step()

    def save_attributes(self, owner: object) -> None:
        attributes = vars(owner)
        self.steps.append(partial(refill, attributes, dict(attributes)))
        for name in without_hooks(tuple(attributes)):
            if type(value := attributes.get(name)) not in LEFT_ALONE:
                self.save(value, is_given=False)

    def save_container(self, container: Any, is_given: bool) -> None:
        contents: Any = dict(container) if isinstance(container, dict) else list(container)
        self.steps.append(partial(refill, container, contents))
        for each in contents.values() if isinstance(contents, dict) else contents:
            self.save(each, is_given)

    def save_of_cupy(self, value: Any) -> bool:
        cupy = sys.modules.get("cupy")
        if cupy is None or not isinstance(value, cupy.ndarray):
            return False
        with value.device:
            saved = value.copy()

        def copy_back() -> None:
            with value.device:
                cupy.copyto(value, saved)

        self.steps.append(copy_back)
        return True

    def save_of_torch(self, value: object) -> bool:
        return "torch" in sys.modules and saver_of_torch()(self, value)
