"""Runs the modules of cases beside this file, and the examples that need PyTorch."""

from pathlib import Path

from installation import BUILD, ROOT, SIMULATED, need_gpu
from staged import HERE, StagedTest

CASES = Path(__file__).resolve().parent
ON_SIMULATOR = SIMULATED | {"OPERATIONS": BUILD / "tests/pytorch/libc10_cuda.so"}

ONE_FAULT = """
from common import gpu
with gpu.this_thread():
    table = gpu.upload(torch.zeros(1))
    {}
    gpu.fault()
    lost = table + 1
    for use in (gpu.synchronize, lost.item, table.item):
        try:
            print(use())
        except RuntimeError as error:
            print(str(error)[:20])
"""


class OnSimulator(StagedTest):
    needs = ("torch",)

    def run_cases(self, name, lag=16):
        """With no lag, the call after a bad launch meets its fault."""
        self.python(CASES / name, launcher=self.launcher, env=ON_SIMULATOR | {"LAG": lag})


class TensorsOnSimulator(OnSimulator):
    def test_cases(self):
        self.run_cases("tensors.py")

    def test_cases_with_no_lag(self):
        self.run_cases("tensors.py", lag=0)


class TrainingOnSimulator(OnSimulator):
    def test_cases(self):
        self.run_cases("training.py")

    def test_a_compiled_step(self):
        self.run_cases("compiled.py")


class AttemptsOnSimulator(OnSimulator):
    def test_cases(self):
        self.run_cases("attempts.py")

    def test_tuning(self):
        self.run_cases("tuning.py")


class SelfTestOnSimulator(OnSimulator):
    def outcome(self, start, later="", launcher=None):
        launcher = self.launcher if launcher is None else launcher
        result = self.python("-c", start + ONE_FAULT.format(later), launcher=launcher, env=ON_SIMULATOR)
        return result.stdout.splitlines(), result.stderr

    def test_an_import_is_as_good_as_the_launcher(self):
        lines, _ = self.outcome("import unstick, torch", launcher=())
        self.assertEqual(lines, ["CUDA error: device-s", "unstick: this tensor", "0.0"])

    def test_a_hook_that_does_nothing_declines_recovery(self):
        lines, errors = self.outcome(
            "import torch; torch._C._set_storage_data_ptr_access_error_msg = lambda *_: None"
        )
        self.assertEqual(lines, ["CUDA error: device-s"] * 3)
        self.assertRegex(
            errors, "not recovered: .*fails unstick's self-test: a poisoned tensor can still be read"
        )

    def test_a_search_that_fails_leaves_the_error_sticky(self):
        lines, errors = self.outcome("import gc, torch", "del gc.get_objects")
        self.assertEqual(lines, ["CUDA error: device-s"] * 3)
        self.assertRegex(errors, "the error stays sticky after all.*get_objects")


class OnGpu(StagedTest):
    needs = ("torch",)

    @classmethod
    def setUpClass(cls):
        need_gpu()
        super().setUpClass()


class TensorsOnGpu(OnGpu):
    def test_cases(self):
        self.python(CASES / "tensors.py", launcher=self.launcher)

    def test_with_the_other_allocators(self):
        for setting in ("expandable_segments:True", "backend:cudaMallocAsync"):
            options = ("-k", "every_use", "-k", "other_requests", "-k", "autocast")
            self.python(
                CASES / "tensors.py",
                *options,
                launcher=self.launcher,
                env={"PYTORCH_CUDA_ALLOC_CONF": setting},
            )


class TrainingOnGpu(OnGpu):
    def test_cases(self):
        self.python(CASES / "training.py", launcher=self.launcher)


class AttemptsOnGpu(OnGpu):
    needs = ("torch", "cupy")

    def test_cases(self):
        self.python(CASES / "attempts.py", launcher=self.launcher)


class TuningOnGpu(OnGpu):
    needs = ("torch", "triton")

    def test_cases(self):
        self.python(CASES / "tuning.py", launcher=self.launcher)


class JudgeOnGpu(OnGpu):
    needs = ("cupy",)

    def test_the_example(self):
        verdicts = self.python(ROOT / "examples/judge_kernels.py").stdout.splitlines()
        self.assertEqual(
            [each.split(": ")[1] for each in verdicts], ["right", "wrong", "fault", "hang", "right"] * 2
        )


class ServerOnGpu(OnGpu):
    def test_only_the_bad_requests_fail(self):
        self.python(CASES / "server_under_load.py", ROOT / "examples/model_server.py", launcher=self.launcher)


class ServerOnSimulator(OnSimulator):
    def test_only_the_bad_requests_fail(self):
        arguments = (CASES / "server_under_load.py", ROOT / "examples/model_server.py")
        self.python(*arguments, launcher=self.launcher, env=ON_SIMULATOR)


class SuiteOnGpu(OnGpu):
    needs = ("torch", "pytest")

    def test_one_fault_fails_one_test(self):
        command = (
            "-m",
            "pytest",
            "-p",
            "pytest_unstick",
            "-p",
            "no:cacheprovider",
            "--unstick",
            "--unstick-deadline=1s",
        )
        result = self.python(
            *command, CASES / "users_suite.py", env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": 1}, status=1
        )
        self.assertIn("2 failed, 2 passed", result.stdout)


class NotebookOnGpu(OnGpu):
    needs = ("torch", "ipykernel", "jupyter_client")

    def test_each_cell_has_its_own_fault(self):
        cells = (
            "%load_ext unstick",
            "import torch; table = torch.arange(4).cuda(); bad = torch.tensor([9]).cuda()",
            "lost = table[bad]",
            "lost + 1",
            "^Ctorch.cuda._sleep(10**10)",
            "table.tolist()",
        )
        said = self.python(HERE / "notebook.py", *cells, env={"HOME": self.directory}).stdout
        self.assertRegex(
            said, r"^\n\nFault: .*\nRuntimeError: unstick: this .*\nKeyboardInterrupt: \n\[0, 1, 2, 3\]\n$"
        )
