"""Checks of a report against what a test's options, and its program, say that it must hold."""

import json
import re
from argparse import ArgumentParser, Namespace
from typing import Any

from programs import Outcome, expect, skip_without

Event = dict[str, Any]

ANNOUNCEMENT = "announced:"


def add_expectations(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("what the report must hold").add_argument
    add("--min-drills", type=int, default=1, metavar="N", help="with --drill, expect at least this many")
    add("--recovered", type=int, default=0, metavar="N", help="the number of faults, all recovered")
    add("--declined", metavar="TEXT", help="one fault, not recovered, with this in the reason")
    add("--may-decline", metavar="NAME", help="or else one fault, declined with this name in any case")
    add("--only-faults", action="store_true", help="no other event, and with no fault not a word on stderr")
    add("--error", metavar="NAME", help="the error of each fault")
    add("--suspect", metavar="TEXT", help="each fault must have a suspect whose name contains this")
    add(
        "--kernel",
        metavar="TEXT",
        help="each fault, refusal or fitting must name a kernel that contains this",
    )
    add("--launched-from", metavar="TEXT", help="each fault must have been launched from a file of this name")
    add("--not-sliced", metavar="TEXT", help="each deadline must give this reason for a launch left whole")
    add("--ended", type=int, default=0, metavar="N", help="the number of deadlines passed, all recovered")
    add("--overdue", metavar="TEXT", help="each deadline must name a kernel that contains this")
    add("--leaves", action="store_true", help="the program resets, so a deadline needs no recovery")
    add("--refused", metavar="CAUSE", help="one refused launch, with this cause")
    add("--fitted", metavar="CAUSE,...", help="some fitted launches, each with one of these causes")
    add("--whole", action="append", default=[], metavar="CAUSE,...[:KERNEL]", help="one not_sliced event")
    add("--may-stay-whole", action="store_true", help="with --slice, allow any not_sliced events")
    add("--announces", action="store_true", help=f"an event must match the JSON after each '{ANNOUNCEMENT}'")


def of_kind(kind: str, events: list[Event]) -> list[Event]:
    return [event for event in events if event["event"] == kind]


def matches(pattern: object, value: object) -> bool:
    """The value may have more keys, more elements at its end, and more text around a string."""
    if isinstance(pattern, dict) and isinstance(value, dict):
        return all(key in value and matches(part, value[key]) for key, part in pattern.items())
    if isinstance(pattern, list) and isinstance(value, list):
        return len(pattern) <= len(value) and all(map(matches, pattern, value))
    if isinstance(pattern, str) and isinstance(value, str):
        return pattern in value
    return pattern == value


def expect_fields(event: Event, **fields: object) -> None:
    """None stands for any value."""
    for name, pattern in fields.items():
        expect(pattern is None or matches(pattern, event.get(name)), f"{pattern!r} in {name}", event)


def expect_named(kernel: str, outcome: Outcome) -> None:
    bare = re.split(r"[<(]", kernel.removeprefix("void ").replace("(anonymous namespace)::", ""))[0]
    expect(bare in outcome.errors, "the kernel's name on stderr", "the text above")


def expect_explained(event: Event, outcome: Outcome) -> None:
    expect(all(event.get(field) for field in ("reason", "fix")), "a reason and a fix", event)
    expect_named(event["kernel"] or "graph", outcome)


def check_drills(drills: list[Event], arguments: Namespace) -> None:
    if arguments.drill:
        expect(len(drills) >= arguments.min_drills, f"at least {arguments.min_drills} drills", len(drills))
    else:
        expect(not drills, "no drills", drills)
    for drill in drills:
        expect(drill["recovered"], "every drill to switch instance", drill)


def check_faults(faults: list[Event], arguments: Namespace) -> None:
    outcomes = [False] if arguments.declined else [True] * arguments.recovered
    expect([fault["recovered"] for fault in faults] == outcomes, f"faults with recovered={outcomes}", faults)
    for fault in faults:
        expect_fields(fault, error=arguments.error, kernel=arguments.kernel, reason=arguments.declined)
        for field, text in (("suspects", arguments.suspect), ("reset", arguments.resets)):
            if text:
                expect(any(text in name for name in fault.get(field, [])), f"'{text}' in {field}", fault)
        if arguments.launched_from:
            expect_fields(fault, launches=[{"launched_from": {"file": arguments.launched_from}}])
        if arguments.trace or arguments.deadline:
            expect_fields(fault, traced=True)
        if arguments.trace:
            expect(len(fault["launches"]) == 1, "one launch, since one stream is busy", fault)


def check_only_faults(events: list[Event], outcome: Outcome) -> None:
    expect(events == of_kind("fault", events), "no event but the faults", events)
    expect(bool(events) or "unstick:" not in outcome.errors, "nothing from unstick", "the text above")


def was_declined(events: list[Event]) -> bool:
    return any(not fault["recovered"] for fault in of_kind("fault", events))


def check_declined_by_name(events: list[Event], outcome: Outcome, arguments: Namespace) -> None:
    """The error stays sticky, so the program must end with it as it would in plain CUDA."""
    expect(len(events) == 1, "one event", events)
    expect_fields(events[0], error=arguments.error)
    name = arguments.may_decline
    expect(name.lower() in events[0]["reason"].lower(), f"'{name}' in the reason", events[0])
    expect(outcome.status == 1, "exit status 1 once recovery is declined", outcome.status)


def check_deadlines(deadlines: list[Event], outcome: Outcome, arguments: Namespace) -> None:
    expect(len(deadlines) == arguments.ended, f"{arguments.ended} deadlines to pass", deadlines)
    for deadline in deadlines:
        expect_fields(
            deadline,
            error="CUDA_ERROR_LAUNCH_TIMEOUT",
            kernel=arguments.overdue,
            deadline_ms=arguments.deadline,
            traced=True,
            stopped=True,
            why_not_sliced=arguments.not_sliced,
            recovered=None if arguments.leaves else True,
        )
        expect_named(deadline["kernel"], outcome)
        expect("Assertion" not in outcome.output + outcome.errors, "no assert's text", "the text above")


def check_refusal(refusals: list[Event], outcome: Outcome, arguments: Namespace) -> None:
    expect(len(refusals) == 1, "one refused launch", refusals)
    expect_fields(refusals[0], cause=arguments.refused, kernel=arguments.kernel, count=1)
    expect_explained(refusals[0], outcome)


def check_fittings(fittings: list[Event], outcome: Outcome, arguments: Namespace) -> None:
    causes = arguments.fitted.split(",") if arguments.fitted else []
    expect(bool(fittings) == bool(causes), f"launches fitted for {causes or 'nothing'}", fittings)
    for fitting in fittings:
        expect(fitting["cause"] in causes and bool(fitting["action"]), f"an action for {causes}", fitting)
        expect_fields(fitting, kernel=arguments.kernel)
        expect_explained(fitting, outcome)


def check_left_whole(events: list[Event], outcome: Outcome, arguments: Namespace) -> None:
    expect(len(events) == len(arguments.whole), f"not_sliced for {arguments.whole or 'nothing'}", events)
    for wanted in arguments.whole:
        causes, _, kernel = wanted.partition(":")
        found = [event for event in events if event["cause"] in causes.split(",")]
        expect(len(found) == 1, f"one not_sliced for {causes}", events)
        event = found[0]
        expect_fields(event, kernel=kernel or None, slice_ms=arguments.slice)
        expect((event["kernel"] is None) == (causes == "graph"), "a kernel, except for a graph", event)
        expect(event["ran_ms"] > arguments.slice, "a time beyond the budget", event)
        expect_explained(event, outcome)


def check_announcements(events: list[Event], output: str) -> None:
    patterns = [json.loads(text) for text in re.findall(f"^{ANNOUNCEMENT}(.*)", output, re.MULTILINE)]
    expect(bool(patterns), "an announcement", "none")
    for pattern in patterns:
        if '"evidence"' in json.dumps(pattern) and not any("access" in event for event in events):
            skip_without(["a kernel driver that gives a fault's address"])
        expect(any(matches(pattern, event) for event in events), f"an event with {pattern}", events)


def check_report(events: list[Event], outcome: Outcome, arguments: Namespace) -> None:
    check_drills(of_kind("drill", events), arguments)
    check_faults(of_kind("fault", events), arguments)
    check_deadlines(of_kind("deadline", events), outcome, arguments)
    if arguments.only_faults:
        check_only_faults(events, outcome)
    if arguments.refused:
        check_refusal(of_kind("launch_refused", events), outcome, arguments)
    if arguments.fit:
        check_fittings(of_kind("launch_fitted", events), outcome, arguments)
    if arguments.slice and not arguments.may_stay_whole:
        check_left_whole(of_kind("not_sliced", events), outcome, arguments)
    if arguments.announces:
        check_announcements(events, outcome.output)


def size_said_to_fit(events: list[Event]) -> int:
    fix = of_kind("launch_refused", events)[0]["fix"]
    sizes = re.findall(r"up to ([\d,]+)[a-z ]* fit", fix)
    expect(bool(sizes), "'up to N ... fit' in the fix", repr(fix))
    return int(sizes[0].replace(",", ""))
