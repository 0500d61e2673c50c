"""The rows that show what a PyTorch process holds after many switches."""

from dataclasses import replace

from plan import EARLY_SWITCHES, Excess, Group, Row, Run, Side, overhead

MIB = 2**20
# A row's name, its figure, its words and the growth allowed. The C library's heap moves a few MiB either way.
HELD = [
    ("resident", "rss", "resident memory", 16 * MIB),
    ("heap", "heap", "heap in use", 16 * MIB),
    ("memory", "memory", "GPU memory in use", 0),
    ("descriptors", "descriptors", "descriptors", 0),
    ("threads", "threads", "threads", 0),
]


def switching(side: Side, kind: str, count: int) -> Run:
    run = Run(side, f"soak_{kind}", (count,), switches=count)
    return replace(run, allowed_s=run.allowed_s + count)


def over_plain(drills: Run) -> list[Row]:
    work = f"PyTorch after {drills.switches:,} drills"
    return [
        overhead("drills_resident", f"{work}: resident memory", drills, "rss", Excess(150 * MIB)),
        overhead("drills_descriptors", f"{work}: descriptors", drills, "descriptors", None),
    ]


def growth(kind: str, run: Run) -> list[Row]:
    return [
        Row(
            f"{kind}_leak_{name}",
            f"PyTorch after {run.switches:,} {kind}: {words} (baseline: after {EARLY_SWITCHES})",
            (run, f"early_{figure}"),
            (run, figure),
            Excess(allowed),
        )
        for name, figure, words, allowed in HELD
    ]


def drill_group(count: int) -> Group:
    run = switching(Side.SOAK, "drills", count)
    return Group(1, [*over_plain(run), *growth("drills", run)])


def soak(drills: int, faults: int) -> list[Group]:
    return [drill_group(drills), Group(1, growth("faults", switching(Side.UNSTICK, "faults", faults)))]


GROUPS = [drill_group(200)]
