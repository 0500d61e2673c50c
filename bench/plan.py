"""What the benchmark runs, and which figures make each row of its table."""

from dataclasses import dataclass, replace
from enum import Enum

HANG_DEADLINE_MS = 500
SLICE_MS = 100
CHUNK_MS = 100


class Side(Enum):
    """A way to run a workload. The value is the words that go before its command."""

    PLAIN = ""
    UNSTICK = "unstick run --"
    SPARE = "unstick run --spare --"
    DRILL = "unstick run --drill 2 --"
    TRACE = "unstick run --trace --"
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


Target = Ratio | Time | Speedup | Residual | None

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
    warm_up: Run | None = None  # Fills the file cache; its figures are discarded.


def overhead(name: str, work: str, run: Run, figure: str, target: Target) -> Row:
    return Row(name, work, (replace(run, side=Side.PLAIN, switches=0), figure), (run, figure), target)


def malloc(figure: str, size: str) -> Row:
    work = f"`cudaMalloc` and `cudaFree`, {size}"
    return overhead(figure, work, Run(Side.UNSTICK, "malloc"), figure, Ratio(1))


def first_malloc(figure: str, size: str) -> Row:
    return overhead(
        figure, f"`cudaMalloc` of new memory, {size}", Run(Side.UNSTICK, "first_malloc"), figure, Ratio(1.5)
    )


def long_graph(figure: str, work: str, target: Target) -> Row:
    return overhead(
        figure, f"{work} a graph of 500 small kernels", Run(Side.UNSTICK, "long_graph"), figure, target
    )


def launches(threads: int) -> list[Row]:
    work = f"Empty launch, {threads} thread{'s' if threads > 1 else ''}"
    row = overhead(
        f"launch_{threads}", work, Run(Side.UNSTICK, "launch", (threads, 0)), "launch", Ratio(1.03)
    )
    recovered = Run(Side.UNSTICK, "launch", (threads, 1), switches=1)
    after = Row(
        f"{row.name}_after", f"{work}, after a recovery", row.baseline, (recovered, "launch"), row.target
    )
    return [row, after]


def ways_to_blame(row: Row, at_most: float, sanitized: tuple[int, ...]) -> list[Row]:
    """The same work under each thing that names a faulting kernel; the sanitizer has its own numbers."""
    run, figure = row.measured

    def variant(side: Side, how: str, target: Target, numbers: tuple[int, ...] = run.numbers) -> Row:
        measured = (Run(side, run.workload, numbers), figure)
        return Row(f"{row.name}_{side.name.lower()}", f"{row.work}, {how}", row.baseline, measured, target)

    return [
        variant(Side.TRACE, "`--trace`", Ratio(at_most)),
        variant(Side.DEADLINE, "`--deadline`", None),
        variant(Side.BLOCKING, "`CUDA_LAUNCH_BLOCKING=1` without unstick", None),
        variant(Side.SANITIZER, "compute-sanitizer without unstick", None, sanitized),
    ]


def recovery(gibibytes: int, side: Side, at_most_s: float) -> Row:
    suffix, flag = ("_spare", ", `--spare`") if side is Side.SPARE else ("", "")
    return Row(
        f"assert_{gibibytes}{suffix}",
        f"Assert to next result, {gibibytes} GiB live{flag} (baseline: a new process)",
        (Run(Side.PLAIN, "start", (gibibytes,)), "start"),
        (Run(side, "recover", (gibibytes, 3), switches=3), "recover"),
        Time(at_most_s),
    )


TORCH_START = Run(Side.PLAIN, "resnet_faults", (0,))


def torch_recovery(side: Side, at_least: float) -> Row:
    suffix, flag = ("_spare", ", `--spare`") if side is Side.SPARE else ("", "")
    return Row(
        f"torch_fault{suffix}",
        f"ResNet-50, fault to end of next step{flag} (baseline: a new process)",
        (TORCH_START, "start"),
        (Run(side, "resnet_faults", (3,), switches=3), "recover"),
        Speedup(at_least),
    )


def scaling(kind: str, few: int) -> Row:
    work = f"A drill, then using each of {10 * few:,} {kind} (baseline: {few:,})"
    run = Run(Side.DRILL, kind, (few,), switches=2)
    return Row(f"scale_{kind}", work, (run, "few"), (run, "many"), Ratio(10))


def slices(is_uneven: bool) -> list[Row]:
    name, blocks = ("slice_uneven", "uneven blocks") if is_uneven else ("slice", "like blocks")
    run = Run(Side.SLICE, "long_kernel", (3000, int(is_uneven)))
    work = f"A 3 s kernel of {blocks} in {SLICE_MS} ms slices"
    ratio, limit = (None, None) if is_uneven else (Ratio(1.03), Time(2 * SLICE_MS / 1000))
    return [
        overhead(name, f"{work}: its first launch, with rewriting and compiling", run, "launch", ratio),
        overhead(f"{name}_running", f"{work}: first block to last, so no compiling", run, "running", None),
        overhead(f"{name}_longest", f"{work}: the longest slice", run, "longest", limit),
    ]


def pacing() -> list[Row]:
    work = f"1 ms kernels, paced to {SLICE_MS} ms"
    paced = overhead("paced", work, Run(Side.SLICE, "queue", (0,)), "kernel", Ratio(1.01))
    waiting = (Run(Side.PLAIN, "queue", (1,)), "kernel")
    return [
        paced,
        Row(
            "paced_by_waits", "1 ms kernels, a wait after each without unstick", paced.baseline, waiting, None
        ),
    ]


def attempt(name: str, size: str, kibibytes: int) -> Row:
    work = f"`attempt` with no work, saving {size} (baseline: a copy on the device and a wait)"
    return overhead(
        f"attempt_{name}", work, Run(Side.LINKED, "save", (kibibytes,)), "save", Ratio(1.1, 20e-6)
    )


def chunks() -> list[Row]:
    run = Run(Side.LINKED, "long_loop", (2000, CHUNK_MS))
    whole = Run(Side.PLAIN, "long_loop", (2000,))
    work = f"A 2 s loop in each thread, by `for_each_chunk` with a budget of {CHUNK_MS} ms"
    return [
        Row("chunks", f"{work} (baseline: one launch)", (whole, "loop"), (run, "loop"), Ratio(1.03)),
        Row("chunks_longest", f"{work}: the longest chunk", None, (run, "longest"), Time(CHUNK_MS / 1000)),
    ]


def gemm() -> list[Row]:
    work = "SGEMM of 32768³ from pageable memory, in 2 GiB"
    measured = (Run(Side.IN_2_GIB, "linalg_gemm", (32768,)), "gemm")
    peers = Run(Side.LINKED, "linalg_gemm_peers", (32768,))
    return [
        Row(
            "gemm",
            f"{work} (baseline: cuBLAS, all on the device)",
            (peers, "resident"),
            measured,
            Ratio(1 / 0.8),
        ),
        Row(
            "gemm_xt",
            f"{work} (baseline: pinning, and cublasXt at its best tile size)",
            (peers, "xt"),
            measured,
            Ratio(1),
        ),
    ]


def svd(name: str, work: str, baseline: Run, run: Run, at_most: float) -> list[Row]:
    return [
        Row(name, work, (baseline, "svd"), (run, "svd"), Ratio(at_most)),
        Row(
            f"{name}_residual",
            "Its relative residual",
            (baseline, "residual"),
            (run, "residual"),
            Residual(2e-5),
        ),
    ]


SVD = svd(
    "svd",
    "SVD of 20000 x 6000 floats (baseline: cuSOLVER's `gesvd`, with its transfers)",
    Run(Side.LINKED, "linalg_gesvd", (20_000, 6000)),
    Run(Side.LINKED, "linalg_svd", (20_000, 6000)),
    1,
)
TILED_SVD = svd(
    "svd_tiled",
    "SVD of 200000 x 4000 floats, in 1 GiB (baseline: the same in core)",
    Run(Side.LINKED, "linalg_svd", (200_000, 4000)),
    Run(Side.IN_1_GIB, "linalg_svd", (200_000, 4000)),
    1.5,
)
FIRST_ATTEMPT = overhead(
    "attempt_first",
    "The first `attempt`, which maps 1 GiB for its saved copy (baseline: `cudaMalloc`, a copy and a wait)",
    Run(Side.LINKED, "first_save", (1 << 20,)),
    "save",
    None,
)
GRAPH_LAUNCH = overhead(
    "launch_graph", "Launch of a graph of one empty kernel", Run(Side.UNSTICK, "graph_launch"), "launch", None
)
MANY_BUFFERS = Run(Side.SPARE, "damage", (100_000,), switches=6)
DAMAGE_CHECK = Row(
    "damage_check",
    "Recovery from an illegal access, with 100,000 buffers and `--spare` (baseline: from an assert)",
    (MANY_BUFFERS, "assert"),
    (MANY_BUFFERS, "access"),
    Ratio(1, 0.02),
)
START = overhead(
    "start", "Start-up, to the first result", Run(Side.UNSTICK, "start", (0,)), "start", Ratio(1.05)
)
HANG = Row(
    "deadline",
    "From the deadline to the error, for a hang that fills the GPU",
    None,
    (Run(Side.HANG, "hang", (HANG_DEADLINE_MS, 3), switches=3), "late"),
    Time(0.5),
)
TORCH_STEP = overhead(
    "torch_step",
    "ResNet-50 training step, batch of 32",
    Run(Side.UNSTICK, "resnet_steps", (3,)),
    "step",
    Ratio(1.01),
)
TORCH_FIRST_STEP = overhead(
    "torch_start",
    "ResNet-50, from the start of the process to the end of its first step",
    replace(TORCH_START, side=Side.UNSTICK),
    "start",
    Ratio(1.05),
)
TORCH_MEMORY = overhead(
    "torch_memory",
    "ResNet-50, GPU memory in use after that step",
    TORCH_FIRST_STEP.measured[0],
    "memory",
    Ratio(1.02),
)

PLAIN_SUITE, FAULTY_SUITE = Run(Side.PLAIN, "suite", (0,)), Run(Side.UNSTICK, "suite", (3,), switches=3)
SUITE = [
    Row(
        "pytest_fault",
        "`pytest --unstick`, a faulting test and the next (baseline: a new process, to its first test)",
        (PLAIN_SUITE, "start"),
        (FAULTY_SUITE, "fault"),
        Time(0.5),
    ),
    Row(
        "pytest_pass",
        "`pytest --unstick`, a passing test",
        (PLAIN_SUITE, "test"),
        (FAULTY_SUITE, "test"),
        Ratio(1, 100e-6),
    ),
]
JUDGING = Run(Side.UNSTICK, "judging", switches=4)
JUDGE = Row(
    "judge",
    "Judging 10 kernels, of which 2 fault and 2 hang (baseline: a worker that is respawned)",
    (JUDGING, "respawned"),
    (JUDGING, "in_process"),
    None,
)
IN_ATTEMPTS = Run(Side.UNSTICK, "job_attempts", switches=3)
JOB = [
    Row(
        "job_step",
        "ResNet-50 step of two ranks, in an attempt with a group (baseline: the same job, with no attempt)",
        (IN_ATTEMPTS, "bare"),
        (IN_ATTEMPTS, "in_attempt"),
        Ratio(1.03),
    ),
    Row(
        "job_fault",
        "That job, from a bad step's start to the next one's end (baseline: torchrun's restart)",
        (Run(Side.PLAIN, "job_restarts"), "recover"),
        (IN_ATTEMPTS, "recover"),
        Speedup(5),
    ),
]

GROUPS = [
    Group(4, [*launches(1), *ways_to_blame(launches(1)[0], 1.5, sanitized=(1, 0))], Turns(15, sanitizer_s=4)),
    Group(3, launches(8), Turns(15, is_pinned=False)),
    Group(2, [GRAPH_LAUNCH], Turns(15)),
    Group(
        3,
        [
            malloc("malloc_small", "1 KiB"),
            malloc("malloc_small_kept", "1 KiB, its page kept alive"),
            malloc("malloc_large", "256 MiB"),
        ],
    ),
    Group(2, [first_malloc("malloc_first_small", "16 KiB"), first_malloc("malloc_first_large", "16 MiB")]),
    Group(2, [long_graph("graph_run", "Running", Ratio(1.01)), long_graph("graph_update", "Updating", None)]),
    Group(1, [DAMAGE_CHECK]),
    Group(7, [START]),
    Group(
        1,
        [
            recovery(1, Side.UNSTICK, 0.25),
            recovery(60, Side.UNSTICK, 0.25),
            recovery(1, Side.SPARE, 0.025),
            recovery(60, Side.SPARE, 0.025),
        ],
    ),
    Group(1, [HANG]),
    Group(1, [*slices(is_uneven=False), *slices(is_uneven=True)]),
    Group(1, pacing(), Turns(7)),
    Group(
        2,
        [
            attempt("small", "4 KiB", 4),
            attempt("medium", "16 MiB", 16 << 10),
            attempt("large", "1 GiB", 1 << 20),
        ],
        Turns(9),
    ),
    Group(2, [FIRST_ATTEMPT]),
    Group(1, chunks()),
    Group(1, gemm()),
    Group(2, SVD),
    Group(1, TILED_SVD),
    Group(
        1,
        [TORCH_STEP, *ways_to_blame(TORCH_STEP, 1.05, sanitized=(1,))],
        Turns(25, sanitizer_s=20),
        warm_up=TORCH_START,
    ),
    Group(3, [TORCH_FIRST_STEP, TORCH_MEMORY], warm_up=TORCH_START),
    Group(1, [torch_recovery(Side.UNSTICK, 20), torch_recovery(Side.SPARE, 100)], warm_up=TORCH_START),
    Group(1, SUITE, warm_up=PLAIN_SUITE),
    Group(1, [JUDGE], warm_up=JUDGING),
    Group(1, JOB),
    Group(1, [scaling("buffers", 10_000), scaling("streams", 200), scaling("modules", 100)]),
]
