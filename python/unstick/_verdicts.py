"""What a rank tells the others of its failure, and the exception that they all raise."""

import json
from dataclasses import asdict

from ._abi import decode, library
from ._errors import Error, Fault, Timeout
from ._events import Event

KINDS: dict[str, type[Error]] = {"Fault": Fault, "Timeout": Timeout}
MOST_NAMED = 4
LONGEST_TEXT = 500


def as_line(rank: int, failure: BaseException) -> str:
    if not isinstance(failure, Fault | Timeout):
        return json.dumps(
            {"rank": rank, "kind": "", "text": f"{type(failure).__name__}: {failure}"[:LONGEST_TEXT]}
        )
    event = failure.event
    suspects = [event.kernel] if event and event.kernel else event.report["suspects"] if event else []
    return json.dumps(
        {
            "rank": rank,
            "kind": type(failure).__name__,
            "text": decode(library.unstick_python_describe_loss(event.number)) if event else str(failure),
            "collateral": failure.collateral,
            # Such a rank was only waiting for another.
            "was_waiting": isinstance(failure, Timeout) and any(each.startswith("nccl") for each in suspects),
            "event": event and asdict(event),
        }
    )


def as_exception(lines: list[str]) -> Error:
    """The lines are in the order in which the ranks failed."""
    failures = [json.loads(each) for each in lines]
    failures = [each for each in failures if not each.get("was_waiting")] or failures
    failures.sort(key=lambda each: not each["kind"])
    if not failures:
        late = Fault("a rank met a fault after its block had ended")
        late.collateral = True
        return late
    first = failures[0]
    text = "; ".join(f"on rank {each['rank']}, {each['text']}" for each in failures[:MOST_NAMED])
    if len(failures) > MOST_NAMED:
        text += f"; and on {len(failures) - MOST_NAMED} more"
    error = KINDS.get(first["kind"], Error)(text, Event(**first["event"]) if first.get("event") else None)
    error.ranks = tuple(each["rank"] for each in failures)
    if isinstance(error, Fault | Timeout):
        error.collateral = all(each.get("collateral") for each in failures)
    return error
