#!/usr/bin/env python3
"""Measure unstick beside plain CUDA, in alternating runs, and print the results as a Markdown table.

A missed target is a result. The exit status is 1 only if something could not be measured, other than
compute-sanitizer, which may be absent, too slow, or unable to use this GPU.
"""

import argparse
import signal
import subprocess
import sys
import time
from pathlib import Path

import cuda_rows
import python_rows
import soak_rows
from plan import EARLY_SWITCHES, Group, Side
from sampler import Sampler
from table import render

HERE = Path(__file__).resolve().parent
GROUPS = [*cuda_rows.GROUPS, *python_rows.GROUPS, *soak_rows.GROUPS]


def names_in(groups: list[Group]) -> list[str]:
    return [row.name for group in groups for row in group.rows]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--build", type=Path, default=HERE.parent / "build/release", metavar="DIRECTORY")
    add("--only", nargs="+", metavar="NAME", help=f"rows: {', '.join(names_in(GROUPS))}")
    add("--rounds", type=int, metavar="N", help="alternations; by default from 1 to 7, fewer for slow rows")
    add("--soak", nargs=2, type=int, metavar=("DRILLS", "FAULTS"), help="look for leaks in PyTorch instead")
    add("--wait-for-sanitizer", action="store_true", help="give compute-sanitizer as long as any other run")
    arguments = parser.parse_args()
    if arguments.rounds is not None and arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    if arguments.soak and min(arguments.soak) <= EARLY_SWITCHES:
        parser.error(f"--soak needs more than {EARLY_SWITCHES} drills and more than {EARLY_SWITCHES} faults")
    arguments.groups = soak_rows.soak(*arguments.soak) if arguments.soak else GROUPS
    names = names_in(arguments.groups)
    arguments.only = arguments.only or names
    if unknown := [name for name in arguments.only if name not in names]:
        parser.error(f"there is no row {unknown[0]}; the rows are {', '.join(names)}")
    return arguments


def card_and_driver() -> str:
    query = ["nvidia-smi", "--id=0", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    try:
        return subprocess.check_output(query, text=True).strip().replace(", ", ", driver ")
    except (OSError, subprocess.CalledProcessError):
        return "A GPU that nvidia-smi could not name"


def main() -> int:
    arguments = parse_arguments()
    if subprocess.call([HERE.parent / "scripts/has-gpu"]) != 0:
        sys.exit("bench: no GPU that CUDA can use")
    # The workloads are in process groups of their own, so only unwinding ends them.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    sampler = Sampler(arguments.build, arguments.wait_for_sanitizer)
    started = time.monotonic()
    all_rows = []
    for group in arguments.groups:
        if rows := [row for row in group.rows if row.name in arguments.only]:
            sampler.measure(group, rows, arguments.rounds or group.rounds)
            all_rows += rows
            print(f"after {time.monotonic() - started:.0f} s", file=sys.stderr)
    print(f"\n{card_and_driver()}. Each figure is the mean of the middle half of its samples.")
    print("The baseline is plain CUDA unless the row names another.\n")
    print(render(all_rows, sampler.samples, sampler.failures))
    return 0 if all(run.side is Side.SANITIZER for run in sampler.failures) else 1


if __name__ == "__main__":
    sys.exit(main())
