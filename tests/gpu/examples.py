"""`examples.py UNSTICK CASE PROGRAM...` runs the renderer or the solver without and with what it needs.

A deadline stands in for a display's watchdog.
"""

import re
import sys
from dataclasses import dataclass, replace

from programs import Outcome, expect, run, run_reported
from reports import Event, expect_explained, expect_fields, of_kind

TIME_LIMIT_S = 60
BUDGET_MS = 100
SLICE = f"--slice {BUDGET_MS}ms"
WATCHDOG = "--deadline 500ms"


@dataclass
class Example:
    unstick: str | None
    program: str

    def plain_output(self, *arguments: str) -> str:
        outcome = run([self.program, *arguments], TIME_LIMIT_S)
        expect(outcome.status == 0, "exit status 0 without unstick", outcome.status)
        return outcome.output

    def run(
        self, options: str, *arguments: str, status: int = 0, reports: str | None = None
    ) -> tuple[Outcome, list[Event]]:
        """The report must hold one event of the kind given, or else none."""
        outcome, events = run_reported(
            self.unstick, options.split(), [self.program, *arguments], TIME_LIMIT_S
        )
        expect(outcome.status == status, f"exit status {status}", outcome.status)
        kinds = [reports] if reports else []
        expect([event["event"] for event in events] == kinds, f"the events {kinds}", events)
        return outcome, events


def expect_image(output: str, reference: str) -> None:
    expect("checksum" in reference and output == reference, repr(reference), repr(output))


def renderer_times_out(renderer: Example) -> None:
    outcome, [deadline] = renderer.run(f"{WATCHDOG} --slice off", status=1, reports="deadline")
    expect_fields(deadline, error="CUDA_ERROR_LAUNCH_TIMEOUT", kernel="render(", stopped=True)
    expect("could not render: the launch timed out" in outcome.errors, "the timeout", "the text above")


def renderer_in_slices(renderer: Example) -> None:
    outcome, _ = renderer.run(f"{WATCHDOG} {SLICE}")
    expect_image(outcome.output, renderer.plain_output())


def renderer_fitted(renderer: Example) -> None:
    outcome, [refusal] = renderer.run("", "--spectral", status=1, reports="launch_refused")
    expect_fields(refusal, cause="registers", kernel="render_spectrum(")
    expect_explained(refusal, outcome)
    outcome, [fitting] = renderer.run("--fit", "--spectral", reports="launch_fitted")
    expect_fields(fitting, cause="registers", kernel="render_spectrum(", block=[32, 32, 1])
    expect_explained(fitting, outcome)
    expect_image(outcome.output, renderer.plain_output("--spectral", "--small-blocks"))


def renderer_in_chunks(renderer: Example, chunked: Example) -> None:
    outcome, _ = chunked.run(WATCHDOG)
    expect_image(outcome.output, renderer.plain_output())


def thumbnail_in_chunks(renderer: Example, chunked: Example) -> None:
    """Slicing is no help here, and the chunked renderer has no launcher."""
    unsplit = [renderer.program, "--thumbnail"]
    outcome, events = run_reported(renderer.unstick, f"{WATCHDOG} {SLICE}".split(), unsplit, TIME_LIMIT_S)
    deadlines = of_kind("deadline", events)
    expect(outcome.status == 1 and len(deadlines) == 1, "the unsplit kernel to time out", events)
    expect_fields(deadlines[0], kernel="render(", stopped=True)
    outcome, _ = replace(chunked, unstick=None).run(WATCHDOG, "--thumbnail")
    expect_image(outcome.output, renderer.plain_output("--thumbnail"))


def backlog_and_answer(output: str) -> tuple[float, str]:
    found = re.findall(r"greatest backlog ([\d.]+) ms.*\n(residual .*)", output)
    expect(len(found) == 1, "a backlog and a residual", repr(output))
    return float(found[0][0]), found[0][1]


def solver_paced(solver: Example) -> None:
    unpaced_ms, reference = backlog_and_answer(solver.plain_output("--backlog"))
    paced_ms, answer = backlog_and_answer(solver.run(SLICE, "--backlog")[0].output)
    expect(unpaced_ms > 5 * BUDGET_MS, f"a plain backlog of over {5 * BUDGET_MS} ms", unpaced_ms)
    expect(paced_ms <= 2 * BUDGET_MS, f"a paced backlog of at most {2 * BUDGET_MS} ms", paced_ms)
    expect(answer == reference, reference, answer)


CASES = {
    case.__name__: case
    for case in (
        renderer_times_out,
        renderer_in_slices,
        renderer_fitted,
        renderer_in_chunks,
        thumbnail_in_chunks,
        solver_paced,
    )
}

if __name__ == "__main__":
    unstick, name, *programs = sys.argv[1:]
    CASES[name](*(Example(unstick, program) for program in programs))
