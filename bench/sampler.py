"""The order in which a group's runs are made, and the samples that they give."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from plan import Group, Row, Run, Samples, Side, Turns
from process import Process, RunError
from table import in_words, typical


@dataclass
class Sampler:
    build: Path
    waits_for_sanitizer: bool
    samples: Samples = field(default_factory=dict)
    failures: dict[Run, str] = field(default_factory=dict)
    warmed: set[Run] = field(default_factory=set)

    def measure(self, group: Group, rows: list[Row], rounds: int) -> None:
        """Make only the runs that these rows need."""
        figures = [figure for row in rows for figure in (row.baseline, row.measured) if figure]
        runs = list(dict.fromkeys(run for run, _ in figures))
        if group.warm_up and group.warm_up not in self.warmed:
            self.warmed.add(group.warm_up)
            with self._noting_failure(group.warm_up), Process(group.warm_up, self.build) as process:
                process.finish()
        for _ in range(rounds):
            runs = [run for run in runs if run not in self.failures]
            if group.turns:
                self._run_together(runs, group.turns)
                runs = [run for run in runs if run.side is not Side.SANITIZER]
                continue
            for run in runs:
                with self._noting_failure(run), Process(run, self.build) as process:
                    self._keep(run, process.finish())

    def _run_together(self, runs: list[Run], turns: Turns) -> None:
        with ExitStack() as stack:
            sanitizer = stack.enter_context(ExitStack())
            processes: list[Process] = []
            sanitized: list[Process] = []
            for run in runs:
                owner, started = (sanitizer, sanitized) if run.side is Side.SANITIZER else (stack, processes)
                with self._noting_failure(run):
                    started.append(owner.enter_context(Process(run, self.build)))
            for process in processes:
                with self._noting_failure(process.run):
                    process.await_ready()
            for process in sanitized:
                self._take_one_turn(process, turns.sanitizer_s)
            sanitizer.close()  # If it ran out of time, it is still busy.
            self._take_turns(processes, turns)

    def _take_one_turn(self, process: Process, allowed_s: float) -> None:
        with self._noting_failure(process.run):
            if not self.waits_for_sanitizer:
                process.allow(allowed_s)
            process.await_ready()
            self._keep(process.run, process.take_turn(None))

    def _take_turns(self, processes: list[Process], turns: Turns) -> None:
        cores = sorted(os.sched_getaffinity(0))
        figures: dict[Process, list[tuple[str, float]]] = {process: [] for process in processes}
        for turn in range(turns.count):
            core = cores[turn % len(cores)] if turns.is_pinned else None
            for process in processes[:: -1 if turn % 2 else 1]:  # So that none always goes first.
                if process.run not in self.failures:
                    with self._noting_failure(process.run):
                        figures[process] += process.take_turn(core)
        for process in processes:
            if process.run not in self.failures:
                with self._noting_failure(process.run):
                    self._keep(process.run, figures[process] + process.finish())

    def _keep(self, run: Run, figures: list[tuple[str, float]]) -> None:
        for name in dict(figures):
            times = [seconds for each, seconds in figures if each == name]
            self.samples.setdefault((run, name), []).extend(times)
            spread = (
                f" ({in_words(name, min(times))} to {in_words(name, max(times))})" if len(times) > 1 else ""
            )
            what = " ".join([run.workload, *map(str, run.numbers)])
            print(
                f"{run.side.name.lower():10}{what}: {name} {in_words(name, typical(times))}{spread}",
                file=sys.stderr,
            )

    @contextmanager
    def _noting_failure(self, run: Run) -> Iterator[None]:
        try:
            yield
        except RunError as error:
            self.failures[run] = str(error)
            notes = getattr(error, "__notes__", [])
            print(
                f"bench: {run.workload}, {run.side.name.lower()}: {error}", *notes, sep="\n", file=sys.stderr
            )
