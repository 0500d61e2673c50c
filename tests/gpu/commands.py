"""`commands.py UNSTICK doctor|limits` runs one of unstick's own commands on the real driver."""

import json
import sys

from programs import expect, gpu_name, run, skip_without

TIME_LIMIT_S = 60


def output_of(*command: str) -> str:
    outcome = run(list(command), TIME_LIMIT_S)
    expect(outcome.status == 0, "exit status 0", outcome.status)
    return outcome.output


def doctor(unstick: str) -> None:
    output_of(unstick, "doctor")


def limits(unstick: str) -> None:
    parsed = json.loads(output_of(unstick, "limits", "--json"))
    expect(json.dumps(gpu_name()) in json.dumps(parsed), f"the limits of {gpu_name()}", parsed)


if __name__ == "__main__":
    unstick, command = sys.argv[1:]
    skip_without([] if gpu_name() else ["a GPU"])
    {"doctor": doctor, "limits": limits}[command](unstick)
