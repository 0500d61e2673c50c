"""What the tests of captures share."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from installation import BUILD, ROOT, SIMULATED, InstallationTest

HERE = Path(__file__).resolve().parent
BUILT = BUILD / "tests/replay"
UNSTICK = BUILD / "bin/unstick"
# The simulated kernel driver is in the first of these, and the second stands in for the driver's core dumps.
ON_SIMULATOR = SIMULATED | {"LD_PRELOAD": f"{BUILD}/sim/board/libsim-board.so:{BUILT}/libcore_dumper.so"}
ON_GPU = {}


def manifest_of(capture):
    return json.loads((capture / "manifest.json").read_text())


def line_of(mark, source=HERE / "lines.cuh"):
    return next(n for n, line in enumerate(source.read_text().splitlines(), 1) if line.endswith(f" {mark}"))


class CaptureTest(InstallationTest):
    variables = ON_SIMULATOR

    def run_program(self, *command, options=(), into=None):
        """Returns the result, and the last event."""
        own = Path(tempfile.mkdtemp(dir=self.directory))
        options = ("--capture", into or own / "my captures", "--report", own / "report", *options)
        env = self.variables | {"PYTHONPATH": ROOT / "tests/python"}
        result = self.call(UNSTICK, "run", *options, "--", *command, env=env, timeout=120)
        return result, json.loads((own / "report").read_text().splitlines()[-1])

    def run_case(self, case, **how):
        return self.run_program(sys.executable, "-B", HERE / "program.py", BUILT / "kernels.ptx", case, **how)

    def capture(self, case, *options, ending="kept 7"):
        result, event = self.run_case(case, options=options)
        self.assertRegex(result.stdout, rf"\Aerror \d+\n{ending}\n\Z")
        self.assertIn(f"captured   {event['capture']}", result.stderr)
        return Path(event["capture"])

    def replay(self, *arguments, status=1, env=None):
        result = self.call(
            UNSTICK, "replay", *arguments, env=self.variables | (env or {}), status=status, timeout=120
        )
        return result.stdout if status != 2 else result.stderr

    def try_replay(self, *arguments):
        command = [UNSTICK, "replay", *arguments]
        return subprocess.run(
            command, env=os.environ | self.variables, capture_output=True, errors="replace", timeout=60
        )
