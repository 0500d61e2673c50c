import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

BUILD = Path(os.environ["BUILD_DIRECTORY"]).resolve()
UNSTICK = BUILD / "bin/unstick"
LIBRARIES = ["libunstick-shim.so", "libunstick-alias.so"]
PYTHON = [sys.executable, "-c"]
SIMULATOR = BUILD / "sim/libcuda.so.1"
LOAD = "import ctypes; cuda = ctypes.CDLL('libcuda.so.1')"
HAS_DRIVER = subprocess.run([*PYTHON, LOAD], env={}, capture_output=True).returncode == 0


def simulated(script=""):
    """An environment with the simulated driver, and with one of the situations in script.cpp."""
    return {
        "LD_LIBRARY_PATH": f"{SIMULATOR.parent}:{BUILD}/tests/cli",
        "LD_PRELOAD": "libcli_script.so",
        "SCRIPT": script,
    }


class CommandTest(unittest.TestCase):
    """Runs the command in an empty directory, with none of the caller's settings."""

    program = UNSTICK

    def setUp(self):
        self.directory = Path(self.enterContext(tempfile.TemporaryDirectory())).resolve()

    def unstick(self, *arguments, env=None, **options):
        return subprocess.run(
            [self.program, *arguments],
            cwd=self.directory,
            env={"PATH": os.defpath, **(env or {})},
            capture_output=True,
            timeout=60,
            **options,
        )

    def output_of(self, *arguments, **options):
        result = self.unstick(*arguments, **options)
        self.assertEqual((result.returncode, result.stderr), (0, b""))
        return os.fsdecode(result.stdout)

    def environment_after(self, *arguments, **options):
        entries = self.output_of(*arguments, "env", "-0", **options).split("\0")
        return dict(entry.split("=", 1) for entry in entries if entry)

    def assert_one_line(self, result, status, *words):
        message = os.fsdecode(result.stderr)
        self.assertRegex(message, r"\Aunstick: [^\n]+\n\Z")
        self.assertEqual((result.returncode, result.stdout), (status, b""), message)
        for word in words:
            self.assertIn(word, message)

    def assert_children_load(self, prefix):
        maps = self.output_of("run", "--", "sh", "-c", "cd / && cat /proc/self/maps; true")
        for library in LIBRARIES:
            self.assertIn(f"{prefix}/lib/unstick/{library}", maps)
