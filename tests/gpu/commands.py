"""`commands.py UNSTICK doctor|limits` runs one of unstick's own commands on the real driver."""

import json
import sys

from programs import expect, gpu_name, run

TIME_LIMIT_S = 60


def output_of(*command: str) -> str:
    outcome = run(list(command), TIME_LIMIT_S)
    expect(outcome.status == 0, "exit status 0", outcome.status)
    return outcome.output


def doctor(unstick: str) -> None:
    output_of(unstick, "doctor")


def limits(unstick: str) -> None:
    parsed = json.loads(output_of(unstick, "limits", "--json"))
    name = gpu_name()
    expect(name is not None and json.dumps(name) in json.dumps(parsed), f"the limits of {name}", parsed)


if __name__ == "__main__":
    unstick, command = sys.argv[1:]
    {"doctor": doctor, "limits": limits}[command](unstick)
