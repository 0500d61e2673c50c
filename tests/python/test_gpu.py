"""The module with CuPy and PyTorch, on a GPU."""

from installation import ROOT, TOO_LATE, need_gpu
from staged import HERE, StagedTest


class GpuTest(StagedTest):
    @classmethod
    def setUpClass(cls):
        need_gpu()
        super().setUpClass()


class HungKernel(GpuTest):
    needs = ("cupy",)

    def assert_goes_on(self, launcher):
        result = self.python(ROOT / "examples/hung_kernel.py", launcher=launcher)
        self.assertEqual(
            result.stdout.splitlines(),
            [
                "batch 1 is skipped: the work failed: CUDA_ERROR_LAUNCH_TIMEOUT in count_steps",
                "[6, 7, 27] take [8, 16, 111] steps",
                "[9, 97, 871] take [19, 118, 178] steps",
                "Health(state='ready', recoveries=1, reason=None, would_decline=None)",
            ],
        )

    def test_with_no_launcher(self):
        self.assert_goes_on([])

    def test_under_the_launcher(self):
        self.assert_goes_on(self.launcher)


class HungBackward(GpuTest):
    needs = ("torch",)

    def test_it_times_out_and_the_next_step_works(self):
        self.assertEqual(
            self.python(HERE / "hung_backward.py").stdout.splitlines(),
            [
                "before: [2.0, 2.0, 2.0, 2.0]",
                "timed out: spin",
                "after: [2.0, 2.0, 2.0, 2.0] [0.0, 1.0, 2.0, 3.0]",
                "on this thread: False",
            ],
        )


class TorchFirst(GpuTest):
    needs = ("torch",)

    def test_it_is_protected_or_says_that_it_is_not(self):
        result = self.python(HERE / "torch_first.py")
        outcome = ["unprotected", "Unprotected"] if TOO_LATE in result.stderr else ["ready", "Timeout"]
        self.assertEqual(result.stdout.splitlines(), [*outcome, "[0, 2, 4, 6]"])
