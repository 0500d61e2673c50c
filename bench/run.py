#!/usr/bin/env python3
"""Measure unstick beside plain CUDA, in alternating runs, and print the medians as a Markdown table.

A missed target is a result. The exit status is 1 only if something could not be measured.
"""

import argparse
import json
import os
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from plan import GROUPS, Group, Row, Run, Side
from table import Samples, duration, render

HERE = Path(__file__).resolve().parent
TIME_LIMIT_S = 120


class RunError(Exception):
    pass


def parse_arguments() -> argparse.Namespace:
    names = [row.name for group in GROUPS for row in group.rows]
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--build", type=Path, default=HERE.parent / "build/release", metavar="DIRECTORY")
    add("--only", nargs="+", choices=names, default=names, metavar="NAME", help=f"rows: {', '.join(names)}")
    add("--rounds", type=int, metavar="N", help="alternations; by default from 1 to 7, fewer for slow rows")
    arguments = parser.parse_args()
    if arguments.rounds is not None and arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    return arguments


def card_and_driver() -> str:
    query = ["nvidia-smi", "--id=0", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    try:
        return subprocess.check_output(query, text=True).strip().replace(", ", ", driver ")
    except (OSError, subprocess.CalledProcessError):
        return "A GPU that nvidia-smi could not name"


def command_for(run: Run, build: Path, report: Path) -> list[str]:
    if run.workload == "resnet":
        command = [sys.executable, str(HERE / "resnet.py"), str(run.number)]
    else:
        command = [str(build / "bench/workloads"), run.workload, str(run.number)]
    if run.side is Side.PLAIN:
        return command
    return [str(build / "bin/unstick"), "run", "--report", str(report), *run.side.value, "--", *command]


def measure(run: Run, build: Path) -> list[tuple[str, float]]:
    with tempfile.TemporaryDirectory() as directory:
        report = Path(directory, "report.jsonl")
        command = command_for(run, build, report)
        environment = os.environ | {"BENCH_STARTED": str(time.monotonic())}
        try:
            done = subprocess.run(
                command, env=environment, capture_output=True, text=True, timeout=TIME_LIMIT_S
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise RunError(str(error)) from error
        events = report.read_text().splitlines() if report.exists() else []
    # A skipped drill would otherwise pass for a very fast one.
    outcomes = [json.loads(event)["recovered"] for event in events]
    if done.returncode != 0 or outcomes != [True] * run.switches:
        raise RunError(
            f"{shlex.join(command)}\nended with status {done.returncode}, after {sum(outcomes)} of "
            f"{run.switches} switches:\n{done.stdout}{done.stderr[-2000:]}"
        )
    return [(name, float(seconds)) for name, seconds in map(str.split, done.stdout.splitlines())]


def measure_group(group: Group, rows: list[Row], arguments: argparse.Namespace, samples: Samples) -> bool:
    """Add what the rows need to the samples, and return whether every run succeeded."""
    sides = {side for row in rows for side, _ in (row.baseline, row.measured)}
    runs = [run for run in group.runs if run.side in sides]
    failed = set()
    for run in runs * (arguments.rounds or group.rounds):
        if run in failed:
            continue
        try:
            figures = measure(run, arguments.build)
        except RunError as error:
            print(f"bench: {error}", file=sys.stderr)
            failed.add(run)
            continue
        for name, seconds in figures:
            samples.setdefault((run.side, name), []).append(seconds)
        shown = ", ".join(f"{name} {duration(seconds)}" for name, seconds in figures)
        print(f"{run.side.name.lower():8}{shown}", file=sys.stderr)
    return not failed


def main() -> int:
    arguments = parse_arguments()
    if subprocess.call([HERE.parent / "scripts/has-gpu"]) != 0:
        sys.exit("bench: no GPU that CUDA can use")
    samples: Samples = {}
    all_rows = []
    succeeded = True
    for group in GROUPS:
        rows = [row for row in group.rows if row.name in arguments.only]
        succeeded &= measure_group(group, rows, arguments, samples)
        all_rows += rows
    print(f"\n{card_and_driver()}. Medians; the baseline is plain CUDA unless the row names another.\n")
    print(render(all_rows, samples))
    return 0 if succeeded else 1


if __name__ == "__main__":
    sys.exit(main())
