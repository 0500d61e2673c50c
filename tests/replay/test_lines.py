"""On a GPU, 20 faults from four sources must replay to their lines, while their programs go on."""

import sys
import time

from captures import BUILT, HERE, ON_GPU, CaptureTest, line_of
from installation import need_gpu
from staged import python_with

CASES = {
    "cpp": ("load", "store", "misaligned", "shared", "asserted", "inlined", "called", "store graph"),
    "cupy": ("load", "store", "shared", "asserted"),
    "triton": ("load", "store", "misaligned", "asserted"),
    "torch": ("embedding", "nll_loss", "index", "scatter"),
}
MOST_MISSES = 2


class Lines(CaptureTest):
    variables = ON_GPU

    def miss(self, source, case):
        """What is wrong with that fault's replay, if anything."""
        program = (
            [BUILT / "replay_lines"] if source == "cpp" else [self.python, "-B", HERE / "lines.py", source]
        )
        result, event = self.run_program(*program, *case.split())
        self.assertEqual(result.stdout, "went on with 3\n")
        began = time.monotonic()
        said = self.try_replay(event["capture"]).stdout
        print(f"{source} {case}, in {time.monotonic() - began:.1f} s:\n{said}", file=sys.stderr)
        if source == "torch":  # Its wheels have no line tables, but its asserts give their lines.
            line = event["assert"]["line"]
        else:
            line = line_of(case.split()[0], HERE / ("triton_lines.py" if source == "triton" else "lines.cuh"))
        is_right = said.startswith("reproduced") and any(f":{line}{end}" in said for end in ",\n")
        if source in ("cpp", "cupy"):
            is_right &= "block (5,0,0), thread (37,0,0)" in said
        return None if is_right else f"{source} {case} is not at line {line}, or not in its thread"

    def test_table(self):
        need_gpu()
        self.python = python_with("torch", "triton", "cupy")
        misses = [
            miss for source, cases in CASES.items() for each in cases if (miss := self.miss(source, each))
        ]
        print(*misses, sep="\n", file=sys.stderr)
        self.assertLessEqual(len(misses), MOST_MISSES, misses)
