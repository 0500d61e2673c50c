"""What an exception would skip, as the hooks read it from a program's source. This needs no PyTorch."""

import linecache
import sys
import unittest
from contextlib import suppress
from types import ModuleType, SimpleNamespace
from unittest import mock

from installation import ROOT

sys.path.insert(0, str(ROOT / "python/hooks"))
from _unstick_skipped import would_skip_collective

HELPERS = """
from contextlib import suppress
def average(x): dist.all_reduce(x)
def log(x): print(x)
class Trainer:
    def exchange(self): average(1)
class DistributedDataParallel: pass
trainer, ddp = Trainer(), DistributedDataParallel()
holder = Trainer()
holder.trainer = trainer
def all_reduce(x): pass
mean, all_reduce.__module__ = all_reduce, "torch.distributed.distributed_c10d"
"""

SKIPS = (
    "with open(__import__('os').devnull):\n fault()\n average(x)",
    "try:\n fault()\n holder.trainer.exchange()\nexcept: pass",
    "try:\n fault()\n mean(x)\nexcept: pass",
    "def f():\n try: fault()\n except:\n  if x: raise\n  log(x)\ntry:\n f()\n average(x)\nexcept: pass",
    "from concurrent.futures import ThreadPoolExecutor\nThreadPoolExecutor().submit(fault).result()",
    "try:\n fault()\n dist.all_reduce(x)\nexcept RuntimeError: pass",
    "try:\n dist.broadcast(fault(), 0)\nexcept Exception: pass",
    "try:\n fault()\nexcept RuntimeError: pass\nelse: loss.backward()",
    "with suppress(RuntimeError):\n fault()\n optimiser.step()",
    "try:\n fault()\n average(x)\nexcept: pass",
    "try:\n fault()\n trainer.exchange()\nexcept: pass",
    "try:\n fault()\n ddp(x)\nexcept: pass",
    "try:\n for n in (0, 1):\n  n and average(x)\n  fault()\nexcept: pass",
    "for _ in [0]:\n try: fault()\n except RuntimeError: continue\n average(x)",
    "def f():\n try: fault()\n except RuntimeError: return\n average(x)\nf()",
    "def f():\n fault()\n average(x)\ntry: f()\nexcept: pass",
    "def f():\n try: fault()\n except RuntimeError: raise\ntry:\n f()\n average(x)\nexcept: pass",
    "def f():\n try: fault()\n except KeyError: pass\n average(x)\ntry: f()\nexcept: pass",
)
SKIPS_NOTHING = (
    "def f():\n try: fault()\n except:\n  if x: raise\nf()\nx and average(x)",
    "try:\n fault()\n log(x)\nexcept RuntimeError: pass\naverage(x)",
    "try:\n x and average(x)\n fault()\nexcept RuntimeError: pass",
    "for step in [0]:\n with suppress(RuntimeError):\n  fault()\n  x.gather(step)\n loss.backward()",
    "def f():\n try: fault()\n except RuntimeError: return\ntry:\n f()\n average(x)\nexcept: pass",
)


def inside_program(frame):
    """The stack without the frames of this test, which catch everything."""
    if frame is None or frame.f_code.co_filename == __file__:
        return None
    names = ("f_code", "f_globals", "f_locals", "f_lineno")
    return SimpleNamespace(
        **{each: getattr(frame, each) for each in names}, f_back=inside_program(frame.f_back)
    )


class Skipped(unittest.TestCase):
    def verdict(self, program, has_source=True):
        class Found(BaseException):
            pass

        def fault():
            verdicts.append(would_skip_collective(inside_program(sys._getframe(1))))
            raise Found

        verdicts, source = [], HELPERS + program
        lines = {"<program>": (0, None, source.splitlines(True), "<program>")} if has_source else {}
        dist = ModuleType("torch.distributed")
        dist.broadcast = None
        with mock.patch.dict(linecache.cache, lines), mock.patch.dict(sys.modules, {dist.__name__: dist}):
            scope = {"__name__": "train", "dist": dist, "fault": fault, "x": 0}
            with suppress(Found, AttributeError):
                exec(compile(source, "<program>", "exec"), scope)
        return verdicts[0]

    def test_code_that_skips_a_collective(self):
        for each in SKIPS:
            with self.subTest(each):
                self.assertTrue(self.verdict(each))
                self.assertTrue(self.verdict(each, has_source=False))

    def test_code_that_skips_none(self):
        for each in SKIPS_NOTHING:
            with self.subTest(each):
                self.assertFalse(self.verdict(each))
