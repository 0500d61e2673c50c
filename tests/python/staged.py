import os
import subprocess
import sys
import unittest
from pathlib import Path

from installation import ROOT, InstallationTest

HERE = Path(__file__).resolve().parent


def python_with(*modules):
    """`make test-torch` names its own, and `make lint` installs what the other tests need."""
    find = "import importlib.util, sys; sys.exit(not all(map(importlib.util.find_spec, sys.argv[1:])))"
    for each in (os.environ.get("TEST_PYTHON"), sys.executable, ROOT / "build/venv/bin/python"):
        if each and Path(each).exists() and subprocess.call([each, "-c", find, *modules]) == 0:
            return each
    raise unittest.SkipTest(f"needs {', '.join(modules)}")


class StagedTest(InstallationTest):
    """Runs Python with what the wheel holds, and with no need of pip."""

    needs = ()

    @classmethod
    def setUpClass(cls):
        cls.interpreter = python_with(*cls.needs)
        super().setUpClass()
        cls.prefix = cls.install("--component", "python")
        cls.launcher = [cls.prefix / "bin/unstick", "run", "--"]
        cls.path = {"PYTHONPATH": f"{cls.prefix}:{HERE}:{ROOT / 'tests/pytorch'}"}

    def python(self, *arguments, launcher=(), env=None, status=0):
        command = (*launcher, self.interpreter, "-B", *arguments)
        return self.call(*command, env=self.path | (env or {}), status=status, timeout=240)
