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
from contextlib import contextmanager, suppress
def average(x): dist.all_reduce(x)
def log(x): repr(x)
class Trainer:
    def exchange(self): average(1)
class DistributedDataParallel: pass
trainer, ddp = Trainer(), DistributedDataParallel()
holder = Trainer()
holder.trainer = trainer
def all_reduce(x): pass
mean, all_reduce.__module__ = all_reduce, "torch.distributed.distributed_c10d"
from functools import partial
class Meter:
    def __call__(self, x): average(x)
    def is_good(self): return not self.failed
    @property
    def is_bad(self): return self.failed
    def maybe(self):
        if not self.failed: average(1)
meter, harmless = Meter(), [log, print]
def closing_over(function): return lambda: function(1)
def average_if(wanted):
    if wanted: average(1)
def agree(vote):
    votes = [vote]
    dist.all_reduce(votes)
    return votes[0]
@contextmanager
def guard():
    try: yield
    except RuntimeError: pass
def tried():
    try: fault()
    except RuntimeError: return False
    return True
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
STORED_CALLBACKS = (
    "def f():\n from torch.distributed import broadcast\n broadcast()\ntry:\n fault()\n f()\nexcept: pass",
    "hooks = [log, average]\ntry:\n fault()\n for each in hooks: each(x)\nexcept: pass",
    "holder.hooks = {'end': [partial(average, 1)]}\ntry:\n fault()\n holder.hooks['end'][0]()\nexcept: pass",
    "later = closing_over(mean)\ntry:\n fault()\n later()\nexcept: pass",
    "later = trainer.exchange\ntry:\n fault()\n later()\nexcept: pass",
    "holder.peers = dist\ntry:\n fault()\n holder.peers.broadcast(x, 0)\nexcept: pass",
    "try:\n fault()\n meter(x)\nexcept: pass",
    "try:\n fault()\n list(map(average, [x]))\nexcept: pass",
    "try:\n fault()\n getattr(trainer, 'exchange')()\nexcept: pass",
    "def f(then):\n try:\n  fault()\n  then(x)\n except: pass\nf(average)",
    "many = [[n] for n in range(200_000)]\ntry:\n fault()\n log(many)\nexcept: pass",
)
FLAGS = (
    "try: y = fault()\nexcept: y = None\ntry: average(y.real)\nexcept AttributeError: pass",
    "try: fault()\nexcept: meter.failed = True\nif meter.is_good(): average(x)",
    "try: fault()\nexcept: meter.failed = True\nif not meter.is_bad: average(x)",
    "y = None\nwith guard(): y = fault()\nif y is not None: average(y)",
    "def f():\n try: yield fault()\n except RuntimeError: pass\nfor each in f(): average(each)",
    "try: y = fault()\nexcept RuntimeError: y = None\nif y is None: raise SystemExit\naverage(y)",
    "ok = True\ntry: fault()\nexcept: ok = False\nif ok: average(x)",
    "y = None\nwith suppress(RuntimeError): y = fault()\ny is None or average(y)",
    "for _ in [0]:\n try: y = fault()\n except: y = None\n z = not y\n if z: continue\n average(x)",
    "ys = []\ntry: ys.append(fault())\nexcept: pass\nfor each in ys: average(each)",
    "ys = []\ntry: ys.append(fault())\nexcept: pass\n[average(each) for each in ys]",
    "ok = 1\nfor _ in [0]:\n if not ok: average(x)\n try: fault()\n except: ok = 0",
    "try: fault()\nexcept: ok = False\naverage(x)\nif ok: average(x)",
    "try: fault()\nexcept: ok = False\naverage_if(ok)",
    "try: fault()\nexcept: meter.failed = True\nmeter.maybe()",
    "def f():\n fault()\n meter.failed = False\ntry: f()\nexcept: pass\nmeter.maybe()",
    "if tried(): average(x)",
    "average_if(tried())",
    "again = tried\nif again(): average(x)",
    "for _ in [0]:\n if not tried(): continue\n average(x)",
    "def f(): return tried()\nok = f()\nif ok: average(x)",
    "try: fault()\nexcept: average(x)",
    "try:\n fault()\n average(x)\nexcept* RuntimeError: pass",
)
SKIPS_NOTHING = (
    "for _ in [0]:\n {0: tried}.get(0)()\n average(x)",
    "try:\n fault()\n for each in harmless: each(x)\nexcept: pass\naverage(x)",
    "try: y = fault()\nexcept: y = None\nif y is None: log(x)\naverage(y)\nif x: average(x)",
    "try: fault()\nexcept: ok = 0\nvote = [ok]\ndist.all_reduce(vote)\nif vote[0]: average(x)",
    "for _ in [0]:\n ok = tried()\n ok = agree(ok)\n if ok: average(x)",
    "if agree(tried()): average(x)",
    "def f(): dist.get_rank()\ntry:\n fault()\n f()\n x.broadcast()\nexcept: pass",
    "tried()\nif x: average(x)",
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
        exec("def broadcast(x, source): pass", vars(dist))
        with (
            mock.patch.dict(linecache.cache, lines),
            mock.patch.dict(sys.modules, {"torch": ModuleType("torch"), dist.__name__: dist}),
        ):
            scope = {"__name__": "train", "dist": dist, "fault": fault, "x": 0}
            with suppress(Found, AttributeError, SystemExit):
                exec(compile(source, "<program>", "exec"), scope)
        return verdicts[0]

    def test_code_that_skips_a_collective(self):
        for each in SKIPS + STORED_CALLBACKS:
            with self.subTest(each):
                self.assertTrue(self.verdict(each))
                self.assertTrue(self.verdict(each, has_source=False))

    def test_code_that_chooses_its_collectives_by_the_error(self):
        for each in FLAGS:
            with self.subTest(each):
                self.assertTrue(self.verdict(each))

    def test_code_that_skips_none(self):
        for each in SKIPS_NOTHING:
            with self.subTest(each):
                self.assertFalse(self.verdict(each))
