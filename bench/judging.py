"""Times examples/judge_kernels.py beside a worker that is respawned after each failure, for run.py."""

import os
import runpy
import select
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
WORKER = """
import cupy, sys
for line in sys.stdin:
    kernel, size = cupy.RawKernel(eval(line), "square"), int(sys.argv[1])
    given, result = cupy.arange(size, dtype="int32"), cupy.zeros(size, "int32")
    kernel.compile()
    print("launching", flush=True)
    kernel((1,), (size,), (given, result))
    print("right" if result.tolist() == [each * each for each in range(size)] else "wrong", flush=True)
"""


def judge_in_workers(sources: list[str], size: int, deadline: float) -> list[str]:
    plain = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
    verdicts: list[str] = []
    while len(verdicts) < len(sources):
        command, pipe = [sys.executable, "-c", WORKER, str(size)], subprocess.PIPE
        with subprocess.Popen(command, env=plain, stdin=pipe, stdout=pipe, bufsize=0) as worker:
            assert worker.stdin and worker.stdout
            for source in sources[len(verdicts) :]:
                worker.stdin.write(f"{source!r}\n".encode())
                worker.stdout.readline()
                has_answered = select.select([worker.stdout], [], [], deadline)[0]
                verdicts.append(
                    (worker.stdout.readline().decode().strip() or "fault") if has_answered else "hang"
                )
                if verdicts[-1] in ("fault", "hang"):
                    break
            worker.kill()
    return verdicts


def main() -> None:
    sys.path.insert(0, str(ROOT / "python"))
    example = runpy.run_path(str(ROOT / "examples/judge_kernels.py"))
    verdicts = [example["judge"](each) for each in example["CANDIDATES"]]
    print("in_process", time.monotonic() - float(os.environ["BENCH_STARTED"]))
    start = time.monotonic()
    sources = [example["SOURCE"] % each for each in example["CANDIDATES"]]
    of_workers = judge_in_workers(sources, example["SIZE"], example["DEADLINE"])
    print("respawned", time.monotonic() - start)
    # A worker that faults may take longer than the deadline to end.
    if [each.replace("hang", "fault") for each in of_workers] != [
        each.replace("hang", "fault") for each in verdicts
    ]:
        sys.exit(f"the verdicts differ: {verdicts} and {of_workers}")


if __name__ == "__main__":
    main()
