"""What surrounds a bug in the Python programs. table.py describes the protocol."""

import contextlib
import json
import os
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

Work = Callable[[], object]
# The id that a case spoils, of COUNT.
COUNT, BAD_PLACE = 1 << 20, 300_007
# As a row number, this leads hundreds of GiB away.
GARBAGE = -1_000_000_007
# An overrun of SMALL elements goes on for TOO_LONG.
SMALL, TOO_LONG = 1 << 14, 1 << 26


@dataclass
class Bug:
    guilty: str
    words: list[str]
    # Its argument says whether to pass bad arguments.
    launch: Callable[[bool], object]
    # If set, this makes the input bad, and the launch itself stays the same.
    spoil: Work | None = None
    # The kernel's short name, where `guilty` is in its template arguments.
    shown: str | None = None
    may_decline: bool = False
    may_not_fault: bool = False


@dataclass
class Case:
    name: str
    make: Callable[[Any], Bug]
    # The innocent launches ahead of the guilty one, and behind it.
    before: int = 3
    behind: int = 3
    graph: bool = False
    # The kernel has never run. No earlier case of the process may use it.
    cold: bool = False
    # A second stream has work.
    busy: bool = False


def assert_at(place: str) -> list[str]:
    return ["assert", place, "block", "thread"]


def line_of(text: str, source: str) -> int:
    return source[: source.index(text)].count("\n") + 1


class Scene(ABC):
    """A framework's arrays, innocent kernels, streams and graphs."""

    stages: list[Work]

    def __init__(self) -> None:
        self.bystanders = [self.marked(COUNT), self.marked(SMALL)]

    @abstractmethod
    def marked(self, count: int) -> Any:
        """Return an array of floats that `is_marked` knows."""

    @abstractmethod
    def is_marked(self, array: Any) -> bool:
        """Copy the array to the host, and look at it there."""

    @abstractmethod
    def address(self, array: Any) -> int: ...

    @abstractmethod
    def synchronize(self) -> None: ...

    @abstractmethod
    def capture(self, work: Work) -> Work:
        """Return a function that launches the graph."""

    @abstractmethod
    def keep_side_busy(self, launches: int) -> None: ...

    def among_others(self, count: int) -> Any:
        """Return an array with bystanders on both sides."""
        row = sorted((self.marked(count) for _ in range(5)), key=self.address)
        middle = row.pop(2)
        self.bystanders += row
        return middle

    def queue(self, case: Case, guilty: Work) -> None:
        for number in range(case.before + case.behind):
            if number == case.before:
                guilty()
            self.stages[number % len(self.stages)]()

    def prepare(self, case: Case, bug: Bug) -> Work:
        """Run the good work, and return the bad."""
        self.synchronize()
        if case.busy:
            self.keep_side_busy(1)
        self.queue(case, lambda: case.cold or bug.launch(False))
        self.synchronize()

        def queue_bad() -> None:
            self.queue(case, lambda: bug.launch(True))

        work = self.capture(queue_bad) if case.graph else queue_bad
        if bug.spoil:
            if case.graph and not case.cold:
                work()
            self.synchronize()
            bug.spoil()
            self.synchronize()
        return work

    def provoke(self, case: Case, work: Work) -> str:
        """Return the first error, which a launch may get before the wait does."""
        if case.busy:
            self.keep_side_busy(40)
        errors = []
        for step in (work, self.synchronize):
            try:
                step()
            except RuntimeError as error:
                errors.append(str(error).partition("\n")[0])
        return errors[0] if errors else ""

    def state_of_bystanders(self) -> str:
        served = []
        for array in self.bystanders:
            with contextlib.suppress(RuntimeError):
                served.append(self.is_marked(array))
        if not all(served):
            return "damaged"
        return "intact" if len(served) == len(self.bystanders) else "refused"


def run_case(scene: Scene, case: Case) -> None:
    bug = case.make(scene)
    work = scene.prepare(case, bug)
    result = {
        "case": case.name,
        "guilty": bug.guilty,
        "shown": bug.shown,
        "words": bug.words,
        "error": scene.provoke(case, work),
        "bystanders": scene.state_of_bystanders(),
        "may_decline": bug.may_decline,
        "may_not_fault": bug.may_not_fault,
    }
    print(json.dumps(result), flush=True)
    if result["bystanders"] == "refused":
        os._exit(0)  # A framework's destructors may abort on a sticky error.


def main(make_scene: Callable[[], Scene], processes: list[list[Case]]) -> None:
    if sys.argv[1:] == ["--list"]:
        for process in processes:
            print(*(case.name for case in process))
        return
    cases = {case.name: case for process in processes for case in process}
    for name in sys.argv[1:]:
        if name not in cases:
            sys.exit(f"no case is called {name}; see --list")
        print("case", name, file=sys.stderr, flush=True)
        run_case(make_scene(), cases[name])
