"""The benchmark's samples as a Markdown table."""

from statistics import mean

from plan import Excess, Ratio, Residual, Row, Run, Samples, Side, Speedup, Target, Time

HEADINGS = ["name", "work", "baseline", "measured", "ratio", "target", "result"]


def typical(samples: list[float]) -> float:
    """The mean of the middle half. Unlike a median, it doesn't jump when a host has two speeds."""
    dropped = (len(samples) + 1) // 4
    return mean(sorted(samples)[dropped : len(samples) - dropped])


def duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{seconds * scale:.4g} {unit}"


def in_words(name: str, figure: float) -> str:
    if name.endswith(("memory", "rss", "heap")):
        return f"{figure / 2**20:,.0f} MiB"
    if name.endswith(("descriptors", "threads")):
        return f"{figure:g}"
    return f"{figure:.1e}" if name == "residual" else duration(figure)


def judge(target: Target, name: str, baseline: float | None, measured: float) -> list[str]:
    ratio = f"{measured / baseline:.3f}x" if baseline else ""
    match target:
        case Time(at_most_s):
            wanted, met = f"at most {duration(at_most_s)}", measured <= at_most_s
        case Ratio(at_most, plus_s) if baseline:
            wanted = f"at most {at_most:g}x" + (f" + {duration(plus_s)}" if plus_s else "")
            met = measured <= at_most * baseline + plus_s
        case Speedup(at_least) if baseline:
            ratio = f"{baseline / measured:.1f}x faster"
            wanted, met = f"{at_least:g}x faster", baseline >= at_least * measured
        case Residual(at_most):
            ratio, wanted, met = "", f"at most {at_most:g}", measured <= at_most
        case Excess(at_most) if baseline:
            ratio = ("+" if measured >= baseline else "") + in_words(name, measured - baseline)
            wanted, met = f"at most +{in_words(name, at_most)}", measured - baseline <= at_most
        case _:
            return [ratio, "", ""]
    return [ratio, wanted, "met" if met else "missed"]


def cells(row: Row, samples: Samples, failures: dict[Run, str]) -> list[str]:
    for figure in (row.baseline, row.measured):
        if figure and figure not in samples:
            run, name = figure
            verdict = "skipped" if run.side is Side.SANITIZER else "not measured"
            return [row.name, row.work, "", "", "", "", f"{verdict}: {failures.get(run, f'no {name}')}"]
    baseline = typical(samples[row.baseline]) if row.baseline else None
    measured = typical(samples[row.measured])
    times = [in_words(row.measured[1], each) if each else "" for each in (baseline, measured)]
    return [row.name, row.work, *times, *judge(row.target, row.measured[1], baseline, measured)]


def render(rows: list[Row], samples: Samples, failures: dict[Run, str]) -> str:
    lines = [HEADINGS, ["---"] * len(HEADINGS), *(cells(row, samples, failures) for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
