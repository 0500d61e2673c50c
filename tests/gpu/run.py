"""Run one program under `unstick run`, and check its exit status, its output and the report."""

import argparse
import ctypes
import difflib
import importlib.util
import json
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

SKIPPED = 77

Event = dict[str, Any]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--unstick", required=True, metavar="PATH")
    add("--needs", action="append", default=[], metavar="MODULE", help="skip without this Python module")
    add("--lacks", action="append", default=[], metavar="WHAT", help="skip, since the build lacks this")
    add("--time-limit", type=int, default=150, metavar="SECONDS", help="for each run of the command")
    add("--fails-alone", action="store_true", help="run without unstick instead, and expect status 1")
    add("--same-output", action="store_true", help="compare with a run without unstick or --fault")
    add("--prints", metavar="TEXT", help="the output must contain this")
    add("--spare", action="store_true", help="pass --spare")
    add("--drill", type=int, metavar="N", help="drill after every Nth wait; each must switch instance")
    add("--min-drills", type=int, default=1, metavar="N", help="with --drill, expect at least this many")
    add("--recovered", type=int, default=0, metavar="N", help="the number of faults, all recovered")
    add("--declined", metavar="TEXT", help="one fault, not recovered, with this in the reason")
    add("--resets", metavar="TEXT", help="pass --allow-reset; each fault must list this as reset")
    add("--error", metavar="NAME", help="the error of each fault")
    add("--suspect", metavar="TEXT", help="each fault must have a suspect whose name contains this")
    add("command", nargs="+")
    return parser.parse_args()


def has_gpu() -> bool:
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    count = ctypes.c_int()
    return driver.cuInit(0) == 0 and driver.cuDeviceGetCount(ctypes.byref(count)) == 0 and count.value > 0


def expect(holds: bool, expected: str, seen: object) -> None:
    if not holds:
        sys.exit(f"FAILED: expected {expected}, saw {seen}")


def run(command: list[str], time_limit_s: int) -> tuple[int | str, str]:
    """Return the exit status and standard output, which is shown too."""
    print("$", shlex.join(command), flush=True)
    status: int | str
    try:
        done = subprocess.run(command, stdout=subprocess.PIPE, timeout=time_limit_s, check=False)
        status, output = done.returncode, done.stdout
    except subprocess.TimeoutExpired as expired:
        status, output = f"no exit within {time_limit_s} s", expired.stdout or b""
    text = output.decode(errors="replace")
    print(text, end="", flush=True)
    return status, text


def run_under_unstick(arguments: argparse.Namespace) -> tuple[str, list[Event]]:
    options = ["--drill", str(arguments.drill)] if arguments.drill else []
    if arguments.spare:
        options.append("--spare")
    if arguments.resets:
        options.append("--allow-reset")
    with tempfile.TemporaryDirectory() as directory:
        report = Path(directory, "report.jsonl")
        status, output = run(
            [arguments.unstick, "run", "--report", str(report), *options, "--", *arguments.command],
            arguments.time_limit,
        )
        lines = report.read_text().splitlines() if report.exists() else []
    expect(status == 0, "exit status 0 under unstick", status)
    return output, [json.loads(line) for line in lines]


def check_report(events: list[Event], arguments: argparse.Namespace) -> None:
    drills = [event for event in events if event["event"] == "drill"]
    if arguments.drill:
        expect(len(drills) >= arguments.min_drills, f"at least {arguments.min_drills} drills", len(drills))
    else:
        expect(not drills, "no drills", drills)
    for drill in drills:
        expect(drill["recovered"], "every drill to switch instance", drill)

    faults = [event for event in events if event["event"] == "fault"]
    outcomes = [False] if arguments.declined else [True] * arguments.recovered
    expect([fault["recovered"] for fault in faults] == outcomes, f"faults with recovered={outcomes}", faults)
    for fault in faults:
        if arguments.error:
            expect(fault["error"] == arguments.error, arguments.error, fault)
        for field, text in (("suspects", arguments.suspect), ("reset", arguments.resets)):
            if text:
                expect(any(text in name for name in fault.get(field, [])), f"'{text}' in {field}", fault)
        if arguments.declined:
            expect(arguments.declined in fault["reason"], f"'{arguments.declined}' in the reason", fault)


def check_same_output(output: str, arguments: argparse.Namespace) -> None:
    status, plain = run([word for word in arguments.command if word != "--fault"], arguments.time_limit)
    expect(status == 0, "exit status 0 without unstick", status)
    expect(bool(plain), "output to compare", "none")
    changes = difflib.unified_diff(plain.splitlines(), output.splitlines(), "plain", "unstick", lineterm="")
    expect(output == plain, "the same output as without unstick", "\n" + "\n".join(changes))


def main() -> int:
    arguments = parse_arguments()
    missing = arguments.lacks + ([] if has_gpu() else ["a GPU"])
    missing += [module for module in arguments.needs if importlib.util.find_spec(module) is None]
    if missing:
        print("skipped: needs", " and ".join(missing))
        return SKIPPED

    if arguments.fails_alone:
        status, output = run(arguments.command, arguments.time_limit)
        expect(status == 1, "exit status 1 without unstick", status)
    else:
        output, events = run_under_unstick(arguments)
        check_report(events, arguments)
    if arguments.prints:
        expect(arguments.prints in output, f"'{arguments.prints}' in the output", "the output above")
    if arguments.same_output:
        check_same_output(output, arguments)
    return 0


if __name__ == "__main__":
    sys.exit(main())
