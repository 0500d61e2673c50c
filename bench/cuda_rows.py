"""The rows whose workloads are CUDA programs in C++."""

from plan import (
    HANG_DEADLINE_MS,
    SLICE_MS,
    Group,
    Ratio,
    Residual,
    Row,
    Run,
    Side,
    Target,
    Time,
    Turns,
    overhead,
    peers_of_trace,
    variant,
    with_options,
)

CHUNK_MS = 100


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
        f"launch_{threads}", work, Run(Side.UNSTICK, "launch", (threads, 0)), "launch", Ratio(1.02)
    )
    recovered = Run(Side.UNSTICK, "launch", (threads, 1), switches=1)
    after = Row(
        f"{row.name}_after", f"{work}, after a recovery", row.baseline, (recovered, "launch"), row.target
    )
    return [row, after]


def recovery(suffix: str, which: str, gibibytes: int, side: Side, figure: str, at_most_s: float) -> Row:
    return Row(
        f"assert_{gibibytes}{suffix}",
        f"Assert to next result, {gibibytes} GiB live, {which} (baseline: a new process)",
        (Run(Side.PLAIN, "start", (gibibytes,)), "start"),
        (Run(side, "recover", (gibibytes, 3), switches=3), figure),
        Time(at_most_s),
    )


def recoveries(gibibytes: int) -> list[Row]:
    return [
        recovery("", "the first", gibibytes, Side.UNSTICK, "first", 0.25),
        recovery("_later", "a later one", gibibytes, Side.UNSTICK, "later", 0.025),
        recovery("_spare", "`--spare`", gibibytes, Side.SPARE, "recover", 0.025),
    ]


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


COLD_SORT, WARM_SORT = Run(Side.SLICE, "sort", (0,)), Run(Side.SLICE, "sort", (1,))


def sort(name: str, which: str, run: Run, figure: str) -> Row:
    work = f"A radix sort of 2^25 keys under `--slice {SLICE_MS}ms`: {which}"
    return Row(f"sort_{name}", work, (Run(Side.PLAIN, "sort", (1,)), figure), (run, figure), Ratio(1.1))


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
LAUNCH = launches(1)[0]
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
    Time(0.1),
)
CAPTURE = Row(
    "capture",
    "Assert to next result, with `--capture` of 1 GiB of noise (baseline: `--trace`)",
    (Run(Side.TRACE, "reaching", switches=1), "recover"),
    (Run(Side.CAPTURE, "reaching", switches=1), "recover"),
    Ratio(1, 1.0),
)
GROUPS = [
    Group(
        4,
        [
            *launches(1),
            *with_options(LAUNCH, trace=Ratio(1.5), deadline=None),
            variant(LAUNCH, Side.CAPTURE, "`--capture`", Ratio(1.5)),
            *peers_of_trace(LAUNCH, sanitized=(1, 0)),
        ],
        Turns(15, sanitizer_s=4),
    ),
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
    Group(1, [*recoveries(1), *recoveries(60)]),
    Group(1, [HANG]),
    Group(2, [CAPTURE]),
    Group(1, [*slices(is_uneven=False), *slices(is_uneven=True)]),
    Group(
        4,
        [
            sort("cold", "the first, with no cache of compiled kernels", COLD_SORT, "first"),
            sort("warm", "the first, with a warm cache", WARM_SORT, "first"),
            sort("later", "a later one", WARM_SORT, "later"),
        ],
        warm_up=WARM_SORT,
    ),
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
    Group(1, [scaling("buffers", 10_000), scaling("streams", 200), scaling("modules", 100)]),
]
