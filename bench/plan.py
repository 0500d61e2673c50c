"""What the benchmark runs, and which figures make each row of its table."""

from dataclasses import dataclass
from enum import Enum


class Side(Enum):
    """A way to run a workload. The value is the options of `unstick run`."""

    PLAIN = None
    UNSTICK = ()
    SPARE = ("--spare",)
    DRILL = ("--drill", "2")


@dataclass(frozen=True)
class Run:
    side: Side
    workload: str
    number: int
    switches: int = 0  # The faults or drills that its report must show.


@dataclass(frozen=True)
class Ratio:
    at_most: float


@dataclass(frozen=True)
class Time:
    at_most_s: float


@dataclass(frozen=True)
class Speedup:
    at_least: float


# A side, and the name that a workload prints.
Figure = tuple[Side, str]


@dataclass(frozen=True)
class Row:
    name: str
    work: str
    baseline: Figure
    measured: Figure
    target: Ratio | Time | Speedup


@dataclass(frozen=True)
class Group:
    """Runs that take turns, and the rows that they give."""

    rounds: int  # By default. Fewer where a run is slow, or takes several samples itself.
    runs: list[Run]
    rows: list[Row]


def overhead(name: str, work: str, at_most: float) -> Row:
    return Row(name, work, (Side.PLAIN, name), (Side.UNSTICK, name), Ratio(at_most))


def recovery(gibibytes: int, side: Side, at_most_s: float) -> Row:
    figure = f"assert_{gibibytes}"
    suffix, flag = ("_spare", ", `--spare`") if side is Side.SPARE else ("", "")
    work = f"Assert to next result, {gibibytes} GiB live{flag} (baseline: a new process)"
    return Row(figure + suffix, work, (Side.PLAIN, f"start_{gibibytes}"), (side, figure), Time(at_most_s))


def torch_recovery(side: Side, at_least: float) -> Row:
    suffix, flag = ("_spare", ", `--spare`") if side is Side.SPARE else ("", "")
    work = f"ResNet-50, fault to end of next step{flag} (baseline: a new process)"
    return Row(
        f"torch_fault{suffix}", work, (Side.PLAIN, "torch_start"), (side, "torch_fault"), Speedup(at_least)
    )


def scaling(kind: str, few: int) -> Group:
    work = f"A drill, then using each of {10 * few:,} {kind} (baseline: {few:,})"
    row = Row(f"scale_{kind}", work, (Side.DRILL, f"{kind}_few"), (Side.DRILL, f"{kind}_many"), Ratio(10))
    return Group(1, [Run(Side.DRILL, kind, few, switches=2)], [row])


GROUPS = [
    Group(
        3,
        [Run(Side.PLAIN, "calls", 0), Run(Side.UNSTICK, "calls", 1, switches=1)],
        [
            overhead("launch_1", "Empty launch, 1 thread", 1.03),
            overhead("launch_8", "Empty launch, 8 threads", 1.03),
            overhead("launch_1_after", "Empty launch, 1 thread, after a recovery", 1.03),
            overhead("launch_8_after", "Empty launch, 8 threads, after a recovery", 1.03),
            overhead("malloc_small", "`cudaMalloc` and `cudaFree`, 1 KiB", 1),
            overhead("malloc_small_kept", "`cudaMalloc` and `cudaFree`, 1 KiB, its page kept alive", 1),
            overhead("malloc_large", "`cudaMalloc` and `cudaFree`, 256 MiB", 1),
        ],
    ),
    Group(
        7,
        [Run(Side.PLAIN, "start", 0), Run(Side.UNSTICK, "start", 0)],
        [
            Row(
                "start",
                "Start-up, to the first result",
                (Side.PLAIN, "start_0"),
                (Side.UNSTICK, "start_0"),
                Ratio(1.05),
            )
        ],
    ),
    Group(
        1,
        [
            Run(Side.PLAIN, "start", 1),
            Run(Side.UNSTICK, "recover", 3, switches=6),
            Run(Side.PLAIN, "start", 60),
            Run(Side.SPARE, "recover", 3, switches=6),
        ],
        [
            recovery(1, Side.UNSTICK, 0.25),
            recovery(60, Side.UNSTICK, 0.25),
            recovery(1, Side.SPARE, 0.025),
            recovery(60, Side.SPARE, 0.025),
        ],
    ),
    Group(
        2,
        # The plain run is not first, since a cold file cache would slow its start and flatter unstick.
        [
            Run(Side.UNSTICK, "resnet", 2, switches=2),
            Run(Side.PLAIN, "resnet", 0),
            Run(Side.SPARE, "resnet", 2, switches=2),
        ],
        [
            overhead("torch_step", "ResNet-50 training step, batch of 32", 1.01),
            torch_recovery(Side.UNSTICK, 20),
            torch_recovery(Side.SPARE, 100),
        ],
    ),
    scaling("buffers", 10_000),
    scaling("streams", 200),
    scaling("modules", 100),
]
