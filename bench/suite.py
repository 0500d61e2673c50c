"""A PyTorch test suite, for run.py: `suite.py suite FAULTS`. Under the launcher it gets `--unstick`."""

import os
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import pytest

SUITE = """
import pytest, time, torch

@pytest.fixture(scope="session")
def table():
    return torch.arange(4).cuda()

@pytest.mark.parametrize("number", range(1000))
def test_passing(table, number):
    assert table.sum().item() == 6

@pytest.mark.parametrize("step", ["rest", "fault", "next"] * {faults})
def test_in_turn(table, step):
    if step == "rest":
        time.sleep(1.5)  # For what unstick does in the background.
    else:
        assert table[table + (9 if step == "fault" else 0)].sum().item() == 6
"""


class Timer:
    def __init__(self) -> None:
        self.ends: list[tuple[str, float]] = []

    def pytest_runtest_logfinish(self, nodeid: str) -> None:
        self.ends.append((nodeid, time.monotonic()))


def main() -> None:
    faults = int(sys.argv[2])
    sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "python"))
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    options = (
        ["-p", "pytest_unstick", "--unstick"] if "libunstick" in os.environ.get("LD_PRELOAD", "") else []
    )
    timer: Any = Timer()
    with tempfile.TemporaryDirectory() as directory:
        (path := Path(directory, "test_suite.py")).write_text(SUITE.format(faults=faults))
        status = pytest.main([str(path), "-p", "no:terminal", *options], [timer])
    if status != (pytest.ExitCode.TESTS_FAILED if faults else pytest.ExitCode.OK):
        sys.exit(f"pytest ended with {status}")
    times = [end for _, end in timer.ends]
    print("start", times[0] - float(os.environ["BENCH_STARTED"]))
    print("test", statistics.median(times[each + 1] - times[each] for each in range(999)))
    for index, (name, end) in enumerate(timer.ends):
        if "[next" in name:
            print("fault", end - times[index - 2])


if __name__ == "__main__":
    main()
