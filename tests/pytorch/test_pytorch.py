"""Runs the modules of cases beside this file, and the examples that need PyTorch."""

import re
from pathlib import Path

from installation import BUILD, ROOT, SIMULATED, need_gpu
from staged import HERE, StagedTest

CASES = Path(__file__).resolve().parent
ON_SIMULATOR = SIMULATED | {"OPERATIONS": BUILD / "tests/pytorch/libc10_cuda.so"}
EXTENSION = BUILD / "tests/pytorch/libpytorch_extension.so"
STICKY = ["CUDA error: device-s"] * 2
RECOVERED = ["CUDA error: device-s", "1.0"]
AFTER_FIRST_USE = ["2.0", *STICKY]
AFTER_LATER_USE = ["1.0", "CUDA error: device-s", "unstick: this tensor", "2.0"]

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
LATE_RANK = """
import threading, torch
from contextlib import suppress
from torch.testing._internal.distributed.fake_pg import FakeStore
from common import gpu
with gpu.this_thread():
    table = gpu.upload(torch.zeros(1))
    with suppress(RuntimeError):
        gpu.fault()
        lost = table + 1
        table.item()
torch.distributed.init_process_group("fake", rank=0, world_size=2, store=FakeStore())
has_used = threading.Event()
def use():
    while True:
        with suppress(RuntimeError):
            lost.tolist()
        has_used.set()
for _ in range(3):
    threading.Thread(target=use, daemon=True).start()
has_used.wait()
"""
JOB_THAT_IS_OVER = """
import threading, time, unstick, weakref
from torch import distributed
from common import gpu
distributed.init_process_group("gloo")
with unstick.attempt(group=distributed.group.WORLD):
    pass
is_being_freed = threading.Event()
def free_slowly():
    is_being_freed.set()
    time.sleep(0.3)
    print("freed")
weakref.finalize(distributed.group.WORLD, free_slowly).atexit = False
distributed.destroy_process_group()
is_being_freed.wait()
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

    def test_changes_in_place(self):
        self.run_cases("in_place.py")

    def test_changes_in_place_with_no_lag(self):
        self.run_cases("in_place.py", lag=0)

    def test_each_kind_of_writer(self):
        self.run_cases("writers.py")

    def test_each_kind_of_writer_with_no_lag(self):
        self.run_cases("writers.py", lag=0)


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

    def test_a_rank_that_joins_after_a_fault_is_judged_and_can_exit_meanwhile(self):
        result = self.python("-c", LATE_RANK, launcher=self.launcher, env=ON_SIMULATOR)
        self.assertIn("stays sticky after all, since this rank", result.stderr)

    def test_a_search_that_fails_leaves_the_error_sticky(self):
        lines, errors = self.outcome("import gc, torch", "del gc.get_objects")
        self.assertEqual(lines, ["CUDA error: device-s"] * 3)
        self.assertRegex(errors, "the error stays sticky after all.*get_objects")


class OwnProcesses(OnSimulator):
    def outcome(self, case, status=0):
        arguments = (CASES / self.module, EXTENSION, case)
        result = self.python(*arguments, launcher=self.launcher, env=ON_SIMULATOR, status=status)
        return result.stdout.splitlines(), result.stderr

    def assert_prints(self, case, *lines):
        self.assertEqual(self.outcome(case)[0], list(lines))

    def assert_declines(self, case, why):
        lines, errors = self.outcome(case)
        self.assertEqual(lines[-2:], STICKY)
        self.assertRegex(errors, why)


class ConstructorsOnSimulator(OwnProcesses):
    module = "constructors.py"

    def test_one_can_be_the_first_to_use_the_gpu_but_then_a_fault_declines(self):
        lines, errors = self.outcome("first_use")
        self.assertEqual(lines, AFTER_FIRST_USE)
        self.assertRegex(errors, "not recovered: .*constructor queued work before.*torch.zeros")

    def test_a_fault_is_recovered_from_if_the_gpu_was_used_before(self):
        self.assert_prints("later_use", *AFTER_LATER_USE)

    def test_a_fault_is_recovered_from_if_one_only_waited(self):
        self.assert_prints("only_a_wait", *RECOVERED)

    def test_one_can_wait_for_a_thread_that_makes_the_first_launch(self):
        self.assert_prints("first_use_by_a_worker", "loaded")

    def test_an_error_in_one_stays_sticky(self):
        self.assert_declines("fault_in_a_constructor", "stays sticky after all.*a library's constructor")

    def test_a_hook_waits_for_one_that_has_begun(self):
        self.assert_prints("load_before_a_hook", *RECOVERED)

    def test_the_programs_thread_needs_no_loader_for_the_hooks(self):
        self.assert_prints("load_while_watched_code_is_freed", "freed")

    def test_one_and_a_hook_that_wait_for_each_other_end_the_process(self):
        _, errors = self.outcome("load_during_a_hook", status=75)
        self.assertIn("a hook in Python has waited 60 s", errors)


class LoadingOnSimulator(OwnProcesses):
    module = "loading.py"

    def assert_refuses_the_step(self, case):
        step, weight = self.outcome(case)[0]
        self.assertRegex(step, "^unstick: ")
        self.assertEqual(weight, "0.0")

    def test_training_waits_for_slow_hooks(self):
        self.assert_refuses_the_step("slow")

    def test_every_thread_waits_for_slow_hooks(self):
        self.assert_prints("slow_for_two_threads", "True")

    def test_a_child_that_is_forked_meanwhile_collects_its_garbage(self):
        self.assert_prints("beside_a_fork", "True")

    def test_an_exit_during_another_threads_hook_still_runs_finalizers_in_time(self):
        for case in (
            "exit_as_the_hooks_begin_to_load",
            "exit_during_a_search",
            "exit_after_its_handlers_were_cleared",
        ):
            with self.subTest(case):
                self.assert_prints(case, '"saved"')

    def test_the_hooks_outlast_a_change_to_the_table_of_modules(self):
        self.assert_refuses_the_step("among_patched_modules")

    def test_a_fault_declines_if_training_began_before_the_hooks(self):
        self.assert_declines("late", "not recovered: .*hooks could not be loaded.*30 s")

    def test_a_fault_declines_if_a_step_began_before_the_hooks(self):
        self.assert_declines("in_a_step", "not recovered: .*an optimiser's step began before.*torch.zeros")

    def test_a_step_whose_weights_are_on_the_cpu_may_make_the_first_launch(self):
        self.assert_prints("in_a_step_on_the_cpu", *RECOVERED)

    def test_the_first_allocation_may_end_during_the_self_test(self):
        self.assert_prints("beside_the_first_allocation", *RECOVERED)

    def test_hooks_that_fail_to_load_decline(self):
        self.assert_declines("failing_without_a_word", "not recovered: .*hooks could not be loaded")


class NativeLocksOnSimulator(OwnProcesses):
    module = "native_locks.py"

    def test_the_only_thread_may_make_the_first_launch_under_one(self):
        self.assert_prints("first_launch_alone", *RECOVERED)

    def test_one_of_several_may_too_but_then_a_fault_declines(self):
        self.assert_declines("first_launch_among_threads", "not recovered: .*keeps Python's lock")

    def skip_without_watches(self):
        if self.python("-c", "import sys; print(hasattr(sys, 'monitoring'))").stdout != "True\n":
            self.skipTest("needs Python 3.12")

    def test_a_block_is_watched_without_a_deadlock(self):
        self.skip_without_watches()
        self.assert_prints("change_of_the_failed_request", "failed", "0.0")

    def test_the_watch_is_not_begun_under_the_allocators_lock(self):
        self.skip_without_watches()
        self.assert_prints("polled_by_the_allocator", "0", "1")

    def test_the_watch_leaves_the_collector_as_the_program_sets_it(self):
        self.assert_prints("beside_the_program", "True", "False")

    def test_a_lost_change_that_seemed_done_raises(self):
        self.assertRegex(self.outcome("change_that_seemed_done")[0][-1], "^unstick: ")

    def test_an_error_is_recovered_from_if_no_other_thread_wants_the_lock(self):
        self.assert_prints("error_beside_an_idle_thread", "1.0")

    def test_a_deadlock_after_an_error_ends_the_process(self):
        _, errors = self.outcome("error_among_threads", status=75)
        self.assertIn("has waited 60 s to get Python's lock back", errors)


class Jobs(StagedTest):
    needs = ("torch",)
    variables = {}  # noqa: RUF012

    def torchrun(self, ranks, script, *arguments, env=None, status=0):
        command = ("-m", "torch.distributed.run", "--standalone", "--nproc-per-node", ranks, CASES / script)
        variables = self.variables | {"OMP_NUM_THREADS": 1} | (env or {})
        return self.python(*command, *arguments, launcher=self.launcher, env=variables, status=status)

    def assert_ends(self, backend, case, reason, **env):
        result = self.torchrun(2, "job_that_ends.py", backend, case, env=env, status=1)
        pairs = re.findall(r"step (\S+) took the gradient of step (\S+)", result.stdout)
        self.assertGreaterEqual(len(pairs), 4)
        self.assertEqual([each for each in pairs if each[0] != each[1]], [])
        self.assertRegex(result.stderr, reason)
        self.assertNotIn("abort timed out", result.stderr)


class RanksOnSimulator(Jobs):
    variables = ON_SIMULATOR

    def need_attempts_with_a_group(self):
        if self.python("-c", "import torch; print(torch.__version__ < '2.8')").stdout == "True\n":
            self.skipTest("needs PyTorch 2.8")

    def test_two(self):
        self.torchrun(2, "ranks.py", "gloo", env={"LAG": 0})

    def test_four(self):
        self.need_attempts_with_a_group()
        self.torchrun(4, "ranks.py", "gloo", "Together.test_ddp", "Together.test_fsdp")

    def test_an_unmodified_job_never_pairs_different_steps(self):
        for case in ("early", "late", "by_hand", "by_callback", "by_flag", "input", "file"):
            with self.subTest(case):
                self.assert_ends("gloo", case, "stays sticky after all, since this rank")
        self.assert_ends("gloo", "leaves_out", "this rank has left out a backward pass")

    def test_exit_waits_for_the_thread_that_frees_a_group(self):
        """PyTorch aborts if the interpreter ends meanwhile."""
        self.need_attempts_with_a_group()
        (script := Path(self.directory) / "job.py").write_text(JOB_THAT_IS_OVER)
        self.assertIn("freed", self.torchrun(1, script).stdout)

    def test_a_rank_that_dies_ends_the_job(self):
        self.need_attempts_with_a_group()
        self.assert_ends("gloo", "dies", "rank 0 was told: the job has ended: rank 1 has been silent for 3 s")

    def test_a_rank_that_is_stuck_ends_the_job(self):
        self.need_attempts_with_a_group()
        self.assert_ends(
            "gloo", "stuck", "was told: the job has ended: rank 1 .*not recovered", UNSTICK_MAX_RECOVERIES=0
        )


class JobsOnGpu(Jobs):
    @classmethod
    def setUpClass(cls):
        need_gpu()
        super().setUpClass()


class NcclOnGpu(JobsOnGpu):
    def test_two(self):
        self.torchrun(2, "ranks.py", "nccl")


class GlooOnGpu(JobsOnGpu):
    def test_two(self):
        self.torchrun(
            2, "ranks.py", "gloo", "Together.test_ddp", "Together.test_fsdp", "Unmodified", env={"FAULTS": 5}
        )

    def test_the_example(self):
        said = self.torchrun(2, ROOT / "examples/skip_bad_steps.py").stdout
        self.assertRegex(
            said, r"(step .: loss .*\n){3}step 3: skipped: on rank 1, .*nll_loss.*\n(step .: loss .*\n){4}"
        )

    def test_the_example_that_needs_no_attempt(self):
        """Each row's loss is ln(e + 9) - 1, and both ranks leave out one batch of eight."""
        said = self.torchrun(2, ROOT / "examples/evaluate_together.py").stdout
        self.assertEqual(said, "loss 1.461 over 140 rows\n")


class FourRanksOnGpu(JobsOnGpu):
    def test_nccl(self):
        self.torchrun(4, "ranks.py", "nccl", "Together.test_ddp", "Together.test_fsdp")


class EndingOnGpu(JobsOnGpu):
    def test_an_unmodified_job_never_pairs_different_steps(self):
        self.assert_ends("nccl", "late", "this rank has lost a collective|watchdog thread terminated")

    def test_a_rank_whose_error_stays_sticky_can_exit(self):
        self.assert_ends("nccl", "by_hand", "stays sticky after all, since this rank")


class OnGpu(StagedTest):
    needs = ("torch",)

    @classmethod
    def setUpClass(cls):
        need_gpu()
        super().setUpClass()


class TensorsOnGpu(OnGpu):
    def test_cases(self):
        self.python(CASES / "tensors.py", launcher=self.launcher)

    def test_changes_in_place(self):
        self.python(CASES / "in_place.py", launcher=self.launcher)

    def test_each_kind_of_writer(self):
        self.python(CASES / "writers.py", launcher=self.launcher)

    def test_a_constructor_can_use_the_gpu(self):
        for case, expected in (("first_use", AFTER_FIRST_USE), ("later_use", AFTER_LATER_USE)):
            with self.subTest(case):
                result = self.python(CASES / "constructors.py", EXTENSION, case, launcher=self.launcher)
                self.assertEqual(result.stdout.splitlines(), expected)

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
