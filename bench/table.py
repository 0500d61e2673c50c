"""The benchmark's samples as a Markdown table."""

from statistics import median

from plan import Figure, Ratio, Row, Speedup, Time

Samples = dict[Figure, list[float]]

HEADINGS = ["name", "work", "baseline", "unstick", "ratio", "target", "result"]


def duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{seconds * scale:.4g} {unit}"


def judge(target: Ratio | Time | Speedup, baseline: float, measured: float) -> list[str]:
    ratio = f"{measured / baseline:.3f}x"
    match target:
        case Ratio(at_most):
            wanted, met = f"at most {at_most:g}x", measured <= at_most * baseline
        case Time(at_most_s):
            wanted, met = f"at most {duration(at_most_s)}", measured <= at_most_s
        case Speedup(at_least):
            ratio = f"{baseline / measured:.1f}x faster"
            wanted, met = f"{at_least:g}x faster", baseline >= at_least * measured
    return [ratio, wanted, "met" if met else "missed"]


def cells(row: Row, samples: Samples) -> list[str]:
    if not (samples.get(row.baseline) and samples.get(row.measured)):
        return [row.name, row.work, "", "", "", "", "not measured"]
    baseline, measured = median(samples[row.baseline]), median(samples[row.measured])
    return [
        row.name,
        row.work,
        duration(baseline),
        duration(measured),
        *judge(row.target, baseline, measured),
    ]


def render(rows: list[Row], samples: Samples) -> str:
    lines = [HEADINGS, ["---"] * len(HEADINGS), *(cells(row, samples) for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
