"""One run of a workload, as a process.

A workload prints lines of one or more pairs `NAME FIGURE`, most of them seconds. One that takes turns prints
`ready`, and then one such line for each line of its standard input.
"""

import contextlib
import json
import os
import select
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Self

from plan import Run, Side

HERE = Path(__file__).resolve().parent


class RunError(Exception):
    pass


def command_for(run: Run, build: Path, scratch: Path) -> list[str]:
    paths = {"unstick": build / "bin/unstick", "captures": scratch / "captures"}
    before = [str(paths.get(word, word)) for word in run.side.value.split()]
    if (script := HERE / f"{run.workload.partition('_')[0]}.py").exists():
        program = [sys.executable, str(script)]
    elif run.workload.startswith("linalg"):
        program = [str(build / "bench/linalg")]
    elif run.workload == "sort":
        program = [str(build / "bench/sort")]
    elif run.side is Side.LINKED:
        program = [str(build / "bench/library")]
    else:
        program = [str(build / "bench/workloads")]
    return [*before, *program, run.workload, *map(str, run.numbers)]


class Process:
    def __init__(self, run: Run, build: Path) -> None:
        self.run = run
        self._directory = tempfile.TemporaryDirectory()
        self._command = command_for(run, build, Path(self._directory.name))
        self._report = Path(self._directory.name, "report.jsonl")
        self._errors = Path(self._directory.name, "stderr")
        variables = {"UNSTICK_REPORT": str(self._report), "BENCH_STARTED": str(time.monotonic())}
        try:
            with self._errors.open("w") as errors:
                self._child = subprocess.Popen(
                    self._command,
                    env=os.environ | variables,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=errors,
                    bufsize=0,
                    process_group=0,  # compute-sanitizer has children, which must end with it.
                )
        except OSError as error:
            self._directory.cleanup()
            raise RunError(f"could not start {self._command[0]}: {error.strerror}") from error
        assert self._child.stdin and self._child.stdout
        self._input, self._output = self._child.stdin, self._child.stdout
        self._remarks = ""
        self.allow(run.allowed_s)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._child.returncode is None:
            os.killpg(self._child.pid, signal.SIGKILL)
        with self._child:
            self._directory.cleanup()

    def allow(self, seconds: float) -> None:
        """From now on, for all that is still asked of it."""
        self._allowed_s, self._until = seconds, time.monotonic() + seconds

    def await_ready(self) -> None:
        if (words := self._next_line()) != ["ready"]:
            raise self._error(f"printed {words} where 'ready' was due" if words else "ended at its start")

    def take_turn(self, core: int | None) -> list[tuple[str, float]]:
        with contextlib.suppress(BrokenPipeError, ProcessLookupError):  # Its end shows in the answer.
            if core is not None:
                os.sched_setaffinity(self._child.pid, {core})
            self._input.write(b"\n")
        if not (words := self._next_line()):
            raise self._error("ended before its last turn")
        return self._figures(words)

    def finish(self) -> list[tuple[str, float]]:
        """Return the figures that it prints until it ends."""
        self._input.close()
        figures = [each for words in iter(self._next_line, []) for each in self._figures(words)]
        if (status := self._child.wait()) != 0:
            raise self._error(f"ended with status {status}")
        events = self._report.read_text().splitlines() if self._report.exists() else []
        # A skipped drill would otherwise pass for a very fast one.
        outcomes = [event["recovered"] for event in map(json.loads, events) if "recovered" in event]
        if outcomes != [True] * self.run.switches:
            raise self._error(
                f"made {sum(outcomes)} of {len(outcomes)} switches, with {self.run.switches} due"
            )
        return figures

    def _next_line(self) -> list[str]:
        """Its words, and none at the end of the output."""
        while select.select([self._output], [], [], max(self._until - time.monotonic(), 0))[0]:
            line = self._output.readline().decode(errors="replace")
            if not line.startswith("====="):  # Those are compute-sanitizer's.
                return line.split()
            self._remarks += line
        raise self._error(f"took more than {self._allowed_s:g} s")

    def _figures(self, words: list[str]) -> list[tuple[str, float]]:
        try:
            return list(zip(words[::2], map(float, words[1::2]), strict=True))
        except ValueError:
            raise self._error(f"printed {words} where a figure was due") from None

    def _error(self, what: str) -> RunError:
        error = RunError(what)
        said = self._remarks[:1000] + self._errors.read_text(errors="replace")[-2000:]
        error.add_note(f"$ {shlex.join(self._command)}\n{said}")
        return error
