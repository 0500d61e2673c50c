"""What a row of the benchmark is made of: runs, their figures and a target."""

from dataclasses import dataclass, replace
from enum import Enum

HANG_DEADLINE_MS = 500
SLICE_MS = 100
WAITS_A_DRILL = 100  # Far more than a training step makes.
# By then a process's caches have their size. After real faults, the C library's arenas take that long.
EARLY_SWITCHES = 40


class Side(Enum):
    """A way to run a workload. The value is the words that go before its command."""

    PLAIN = ""
    UNSTICK = "unstick run --"
    SPARE = "unstick run --spare --"
    DRILL = "unstick run --drill 2 --"
    SOAK = f"unstick run --drill {WAITS_A_DRILL} --"
    TRACE = "unstick run --trace --"
    CAPTURE = "unstick run --capture captures --"
    DEADLINE = "unstick run --deadline 30s --"
    HANG = f"unstick run --deadline {HANG_DEADLINE_MS}ms --"
    SLICE = f"unstick run --slice {SLICE_MS}ms --"
    BLOCKING = "env CUDA_LAUNCH_BLOCKING=1"
    SANITIZER = "compute-sanitizer"
    IN_1_GIB = "env UNSTICK_MEMORY_LIMIT=1GiB"
    IN_2_GIB = "env UNSTICK_MEMORY_LIMIT=2GiB"
    LINKED = "env"  # No launcher: the workload is that of a program which links the library.


@dataclass(frozen=True)
class Run:
    side: Side
    workload: str
    numbers: tuple[int, ...] = ()
    switches: int = 0  # The faults, deadlines or drills that its report must show.
    allowed_s: float = 120


@dataclass(frozen=True)
class Ratio:
    at_most: float
    plus_s: float = 0


@dataclass(frozen=True)
class Time:
    at_most_s: float


@dataclass(frozen=True)
class Speedup:
    at_least: float


@dataclass(frozen=True)
class Residual:
    """For a figure that is not a time."""

    at_most: float


@dataclass(frozen=True)
class Excess:
    """Over the baseline, in the figure's own unit."""

    at_most: float


Target = Ratio | Time | Speedup | Residual | Excess | None

# A run, and a name that it prints.
Figure = tuple[Run, str]
Samples = dict[Figure, list[float]]


@dataclass(frozen=True)
class Row:
    name: str
    work: str
    baseline: Figure | None
    measured: Figure
    target: Target


@dataclass(frozen=True)
class Turns:
    """For runs that are all alive at once and do a little work in turn, so that they meet the same drift."""

    count: int
    is_pinned: bool = True  # In one turn, each has its main thread on the same core.
    sanitizer_s: float = 0  # How long compute-sanitizer may keep the others waiting.


@dataclass(frozen=True)
class Group:
    """Rows whose runs alternate."""

    rounds: int  # Processes for each run, by default. Fewer where one is slow, or takes several samples.
    rows: list[Row]
    turns: Turns | None = None
    warm_up: Run | None = None  # Fills the caches of files and compiled kernels; its figures are discarded.


def overhead(name: str, work: str, run: Run, figure: str, target: Target) -> Row:
    return Row(name, work, (replace(run, side=Side.PLAIN, switches=0), figure), (run, figure), target)


def variant(row: Row, side: Side, how: str, target: Target, numbers: tuple[int, ...] | None = None) -> Row:
    """The row's work and baseline, with the measured run made in another way."""
    run, figure = row.measured
    measured = (Run(side, run.workload, numbers or run.numbers), figure)
    return Row(f"{row.name}_{side.name.lower()}", f"{row.work}, {how}", row.baseline, measured, target)


def with_options(row: Row, trace: Target, deadline: Target) -> list[Row]:
    return [
        variant(row, Side.TRACE, "`--trace`", trace),
        variant(row, Side.DEADLINE, "`--deadline`", deadline),
    ]


def peers_of_trace(row: Row, sanitized: tuple[int, ...]) -> list[Row]:
    """The other ways to name a faulting kernel. The sanitizer is slow, so it has its own numbers."""
    return [
        variant(row, Side.BLOCKING, "`CUDA_LAUNCH_BLOCKING=1` without unstick", None),
        variant(row, Side.SANITIZER, "compute-sanitizer without unstick", None, sanitized),
    ]
