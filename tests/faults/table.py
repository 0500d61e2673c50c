"""Run a table of faults under unstick, and judge whom each report blames and what data was served.

Each program takes the names of cases, and with --list prints a line of names for each process to start.
It begins a case with "case NAME" on standard error, causes one fault, and prints a line of JSON:

    case           the name
    guilty         part of the guilty kernel's demangled name, and of no other kernel's in the case
    shown          the kernel's short name, if `guilty` is not part of that
    words          what the fault's paragraph must contain
    error          the error that the program caught, or ""
    bystanders     other data after the fault: intact, damaged, or refused if reading it failed
    may_decline    whether the error may stay sticky
    may_not_fault  whether some GPUs allow what the case does, as those that can read plain host memory do

A program ends after a case whose data is refused, and the remaining cases get another process.
"""

import argparse
import importlib.util
import json
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

# Each with the modules that it needs.
SOURCES = {"triton": ["torch", "triton"], "torch": ["torch"], "cupy": ["cupy"], "cpp": []}
TIME_LIMIT_S = 60
MOST_LINES = 12
# Eight of the guilty stream's, and the kernel that may be keeping a second stream busy.
MOST_SUSPECTS = 8 + 1
SKIPPED = 77
PARAGRAPH = re.compile(r"^unstick: .*(?:\n  .*)*", re.MULTILINE)


@dataclass
class Row:
    source: str
    case: str
    # The program's line, if the case got that far.
    result: dict[str, Any] = field(default_factory=dict)
    faults: list[dict[str, Any]] = field(default_factory=list)
    paragraphs: list[str] = field(default_factory=list)
    # How the process ended, and its last words, if it failed in this case.
    crash: str = ""

    @property
    def event(self) -> dict[str, Any]:
        return self.faults[0] if self.faults else {}

    @property
    def skipped(self) -> bool:
        return bool(self.result.get("may_not_fault")) and not (
            self.result["error"] or self.faults or self.crash
        )

    def is_guilty(self, name: str | None) -> bool:
        return bool(name and self.result) and self.result["guilty"] in name

    @property
    def blame(self) -> str:
        if not (self.faults and self.result):
            return "-"
        if self.event["kernel"]:
            return "certain" if self.is_guilty(self.event["kernel"]) else "wrong"
        if self.event.get("likely"):
            return "likely" if self.is_guilty(self.event["likely"]) else "misled"
        return "suspect" if any(map(self.is_guilty, self.event["suspects"])) else "missed"

    def problems(self) -> list[str]:
        if self.skipped:
            return []
        if not self.result:
            return [self.crash or "the case printed no result"]
        result, event = self.result, self.event
        checks = [
            (bool(self.crash), self.crash),
            (result["bystanders"] == "damaged", "damaged data was served"),
            (not result["error"], "the program got no error"),
            (
                len(self.faults) != 1,
                f"{len(self.faults)} faults were reported; the error was {result['error']!r}",
            ),
        ]
        if self.faults:
            text = self.paragraphs[0]
            shown = result.get("shown") or result["guilty"]
            named = [event["kernel"], *event["suspects"]]
            # Without tracing, a graph has no markers.
            narrowed = {each["kernel"] for each in event["launches"] if not each.get("in_graph")}
            must_recover = not result["may_decline"]
            checks += [
                (self.blame == "wrong", f"an innocent kernel is named as certain: {event['kernel']}"),
                (not any(map(self.is_guilty, named)), f"{result['guilty']} is not a suspect"),
                (shown not in text, f"the paragraph doesn't show {shown}"),
                (len(text.splitlines()) > MOST_LINES, f"the paragraph has over {MOST_LINES} lines"),
                (len(narrowed) > MOST_SUSPECTS, f"there are over {MOST_SUSPECTS} suspects"),
                (must_recover and not event["recovered"], f"recovery was declined: {event.get('reason')}"),
                (
                    event["recovered"] and result["bystanders"] == "refused",
                    "data was refused after a recovery",
                ),
                *((word not in text, f"the paragraph lacks {word!r}") for word in result["words"]),
            ]
        return [problem for failed, problem in checks if failed]


def run_process(unstick: list[str], command: list[str]) -> tuple[int | None, str, str, list[dict[str, Any]]]:
    """Return the status (None if time ran out), both streams, and the fault events."""
    with tempfile.TemporaryDirectory() as directory:
        report = Path(directory, "report.jsonl")
        command = [*unstick, "--report", str(report), "--", *command]
        try:
            done = subprocess.run(command, capture_output=True, timeout=TIME_LIMIT_S, check=False)
            status, streams = done.returncode, (done.stdout, done.stderr)
        except subprocess.TimeoutExpired as expired:
            status, streams = None, (expired.stdout or b"", expired.stderr or b"")
        events = map(json.loads, report.read_text().splitlines() if report.exists() else [])
    output, errors = (stream.decode(errors="replace") for stream in streams)
    return status, output, errors, [event for event in events if event["event"] == "fault"]


def run_cases(unstick: list[str], source: str, program: list[str], cases: list[str]) -> list[Row]:
    status, output, errors, faults = run_process(unstick, [*program, *cases])
    results = [json.loads(line) for line in output.splitlines() if line.startswith('{"case"')]
    by_case = {result["case"]: result for result in results}

    _, *sections = re.split(r"^case (\w+)$", errors, flags=re.MULTILINE)
    rows = []
    for case, text in zip(sections[::2], sections[1::2], strict=True):
        row = Row(source, case, by_case.get(case, {}))
        for paragraph in PARAGRAPH.findall(text):
            # Events and their paragraphs come in the same order.
            if faults and faults[0]["error"] in paragraph.partition("\n")[0]:
                row.faults.append(faults.pop(0))
                row.paragraphs.append(paragraph)
        rows.append(row)

    begun = len(rows)
    rows = rows or [Row(source, cases[0])]
    if status != 0 or faults:
        ending = f"ended with status {status}" if status is not None else f"ran for over {TIME_LIMIT_S} s"
        unpaired = f", and {len(faults)} faults have no paragraph" if faults else ""
        rows[-1].crash = "\n    ".join([f"the process {ending}{unpaired}", *errors.splitlines()[-15:]])

    rest = cases[len(rows) :]
    if rest and begun and status is not None:
        return rows + run_cases(unstick, source, program, rest)
    return rows + [Row(source, case, crash="the case was not run") for case in rest]


def run_table(unstick: list[str], programs: dict[str, list[str]]) -> list[Row]:
    def processes(program: list[str]) -> list[list[str]]:
        listing = subprocess.run([*program, "--list"], stdout=subprocess.PIPE, text=True, check=True)
        return [line.split() for line in listing.stdout.splitlines()]

    # One process at a time: see "Several processes on one GPU" in docs/support.md.
    return [
        row
        for source, program in programs.items()
        for cases in processes(program)
        for row in run_cases(unstick, source, program, cases)
    ]


def print_table(rows: list[Row], verbose: bool) -> None:
    layout = "{:<8}{:<32}{:<9}{:<10}{:<11}{:<12}{}".format
    print(layout("source", "case", "blame", "suspects", "outcome", "bystanders", "verdict"))
    for row in rows:
        suspects = len(row.event["suspects"]) if row.faults else "-"
        outcome = "-" if not row.faults else "recovered" if row.event["recovered"] else "declined"
        verdict = "skipped: this GPU allows it" if row.skipped else "FAILED" if row.problems() else "ok"
        print(
            layout(
                row.source, row.case, row.blame, suspects, outcome, row.result.get("bystanders", "-"), verdict
            )
        )

    for row in rows:
        if row.problems() or (verbose and row.paragraphs):
            print(f"\n{row.source} {row.case}")
            print(*(f"FAILED: {problem}" for problem in row.problems()), *row.paragraphs, sep="\n")

    blames = [row.blame for row in rows if not row.skipped]
    print(f"\n{len(blames)} faults, of which {sum(bool(row.problems()) for row in rows)} failed")
    for label, kinds in (("certain", {"certain"}), ("certain or likely", {"certain", "likely"})):
        named = sum(blame in kinds for blame in blames)
        print(f"{label}: {named} ({named / len(blames):.0%})")


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--unstick", required=True, metavar="PATH", help="the command")
    parser.add_argument("--program", metavar="PATH", help="the build of faults.cu, which cpp needs")
    parser.add_argument("--trace", action="store_true", help="run the cases with tracing")
    parser.add_argument("--verbose", action="store_true", help="print every paragraph")
    parser.add_argument(
        "sources", nargs="*", metavar="SOURCE", help=f"of {', '.join(SOURCES)}; by default all"
    )
    arguments = parser.parse_args()
    wanted = arguments.sources or list(SOURCES)
    if unknown := set(wanted) - set(SOURCES):
        parser.error(f"no source is called {min(unknown)}")
    if "cpp" in wanted and not arguments.program:
        parser.error("cpp needs --program")

    programs = {}
    for source in filter(wanted.__contains__, SOURCES):
        if missing := [module for module in SOURCES[source] if not importlib.util.find_spec(module)]:
            print(f"skipped {source}: needs", " and ".join(missing), flush=True)
        elif source == "cpp":
            programs[source] = [arguments.program]
        else:
            programs[source] = [sys.executable, str(Path(__file__).with_name(f"{source}_faults.py"))]
    if not programs:
        return SKIPPED

    # Tracing would turn itself on after the first fault, and each case is to count as a first.
    rows = run_table([arguments.unstick, "run", "--trace" if arguments.trace else "--trace=off"], programs)
    print_table(rows, arguments.verbose)
    return 1 if any(row.problems() for row in rows) else 0


if __name__ == "__main__":
    sys.exit(main())
