"""`unstick doctor`, on the simulator."""

import re
import signal
from pathlib import Path

from harness import CommandTest, simulated

HEALTHY = [
    "ok fault the wait returned CUDA_ERROR_ILLEGAL_ADDRESS after N ms",
    "ok fault the next wait succeeded",
    "ok fault memory is intact",
    "ok fault the next launch gave the right result",
    "ok fault the report names the kernel, doctor_store",
    "ok fault recovery took N ms",
    "ok fault the kernel driver gives no address, so most illegal accesses will be declined",
    "ok hang the wait returned CUDA_ERROR_LAUNCH_TIMEOUT after N ms, with a deadline of N ms",
    "ok hang the next wait succeeded",
    "ok hang memory is intact",
    "ok hang the next launch gave the right result",
    "ok hang the report names the kernel, doctor_spin",
    "ok hang recovery took N ms",
]


class Doctor(CommandTest):
    def examine(self, env, status, verdict, **options):
        """The rows of a GPU, which must be the same for both, without their times and alignment."""
        result = self.unstick("doctor", env=env, **options)
        text = result.stdout.decode()
        self.assertEqual((result.returncode, result.stderr), (status, b""), text)
        driver, *devices, last = re.sub(r"\d+ ms", "N ms", text).split("\n\n")
        self.assertEqual((driver, last), ("Driver for CUDA 13.0", f"{verdict}\n"))
        first, second = ([" ".join(line.split()) for line in each.splitlines()] for each in devices)
        self.assertEqual(second[0], "GPU 1: Simulated GPU 1, compute capability 9.0")
        self.assertEqual([row.replace("GPU 0", "GPU 1") for row in first], second)
        return first[1:]

    def failures(self, script):
        return self.examine(simulated(script), 1, "Not everything works.")

    def children(self):
        record = self.directory / "children"
        return record.read_text().split() if record.exists() else []

    def test_everything_works(self):
        self.assertEqual(self.examine(simulated(), 0, "Everything works."), HEALTHY)
        self.assertEqual(len(self.children()), 4)

    def test_the_users_settings_and_signals_change_nothing(self):
        settings = {
            "UNSTICK_MAX_RECOVERIES": "0",
            "UNSTICK_EXIT_IF_STUCK": "1",
            "UNSTICK_DEADLINE": "1h",
            "UNSTICK_DRILL": "often",
            "UNSTICK_MEMORY_LIMIT": "1MB",
            "UNSTICK_REPORT": "events",
        }
        rows = self.examine(
            simulated() | settings,
            0,
            "Everything works.",
            preexec_fn=lambda: signal.signal(signal.SIGCHLD, signal.SIG_IGN),
        )
        self.assertEqual(rows, HEALTHY)
        self.assertFalse((self.directory / "events").exists())

    def test_under_mps_nothing_is_provoked(self):
        warning, fault, hang = self.examine(simulated() | {"SIM_MPS": "1"}, 1, "Not everything was tried.")
        self.assertRegex(warning, "^WARNING MPS .* one client's fault reaches the others")
        self.assertRegex(fault, "^skipped fault ")
        self.assertRegex(hang, "^skipped hang deadlines are refused under MPS")
        self.assertEqual(self.children(), [])

    def test_a_trial_started_by_hand_respects_mps_too(self):
        text = self.output_of("doctor-trial", "fault", "0", env=simulated() | {"SIM_MPS": "1"})
        self.assertRegex(text, r"\Afails: not tried: .* MPS\n\Z")

    def test_a_declined_recovery_is_a_failure_with_its_reason(self):
        text = "\n".join(self.failures("decline"))
        for trial, error in [("fault", "ILLEGAL_ADDRESS"), ("hang", "LAUNCH_TIMEOUT")]:
            self.assertRegex(text, f"FAILED {trial} the error is sticky: .* CUDA_ERROR_{error}\n")
            self.assertRegex(text, f"FAILED {trial} not recovered: .*recoveries")
        self.assertIn("| unstick: ", text)

    def test_a_call_that_fails_is_named(self):
        failure = "cuDevicePrimaryCtxRetain returned CUDA_ERROR_OUT_OF_MEMORY"
        rows = [row for row in self.failures("no_room") if not row.startswith("|")]
        self.assertEqual(rows, [f"FAILED fault {failure}", f"FAILED hang {failure}"])

    def test_a_child_that_crashes(self):
        failure = "the trial's process died of signal 11 (Segmentation fault)"
        self.assertEqual(
            self.failures("crash"),
            [f"FAILED fault {failure}", "| last words", f"FAILED hang {failure}", "| last words"],
        )

    def test_a_child_that_says_nothing(self):
        failure = "the trial's process ended without a result"
        self.assertEqual(self.failures("leave"), [f"FAILED fault {failure}", f"FAILED hang {failure}"])

    def test_a_child_that_hangs_is_killed(self):
        result = self.unstick("doctor", env=simulated("hang"))
        self.assertEqual((result.returncode, result.stdout.count(b"process hung for 60 s")), (1, 4))
        for pid in self.children():
            self.assertFalse(Path(f"/proc/{pid}/exe").exists())
