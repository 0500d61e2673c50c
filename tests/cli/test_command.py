"""The command runs as it would have, with the shim loaded and the options in its environment."""

import os
import shutil
import signal
import subprocess

from harness import BUILD, LIBRARIES, PYTHON, UNSTICK, CommandTest

PRELOAD = ":".join(f"{BUILD}/lib/unstick/{library}" for library in LIBRARIES)


class Process(CommandTest):
    def test_exit_status(self):
        for status in [0, 1, 75, 127, 255]:
            result = self.unstick("run", "--", "sh", "-c", f"exit {status}")
            self.assertEqual((result.returncode, result.stderr), (status, b""))

    def test_death_by_a_signal(self):
        self.assertEqual(self.unstick("run", "sh", "-c", "kill -USR1 $$").returncode, -signal.SIGUSR1)

    def test_a_signal_to_unstick_is_a_signal_to_the_command(self):
        command = [UNSTICK, "run", "sh", "-c", "trap 'exit 9' TERM; echo $$; while :; do sleep 0.05; done"]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            pid = process.stdout.readline()
            process.terminate()
        self.assertEqual((int(pid), process.returncode), (process.pid, 9))

    def test_streams(self):
        data = bytes(range(256)) * 1000
        result = self.unstick("run", "sh", "-c", "cat; printf oops >&2", input=data)
        self.assertEqual((result.stdout, result.stderr), (data, b"oops"))

    def test_arguments_arrive_unchanged(self):
        odd = [
            "--help",
            "--",
            "--drill",
            "",
            " a b ",
            "[a,b]",
            "{}",
            "%%",
            "++",
            "run",
            "$X*'\"\\",
            "\n\udcff",
        ]
        for separator in [[], ["--"]]:
            printed = self.output_of("run", *separator, "printf", r"%s\0", *odd)
            self.assertEqual(printed.split("\0")[:-1], odd)

    def test_children_load_the_shim(self):
        self.assert_children_load(BUILD)

    def test_a_command_without_cuda_gets_no_thread_descriptor_or_signal_handler(self):
        command = ["sh", "-c", "grep -E '^(Threads|SigIgn|SigCgt)' /proc/self/status; ls /proc/self/fd"]
        plain = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        self.assertEqual(self.output_of("run", "--report", "events", "--drill", "1", *command), plain)
        self.assertEqual((self.directory / "events").read_text(), "")

    def test_python_and_its_forks_run(self):
        program = "import os; os.fork() or os._exit(3); print(os.waitstatus_to_exitcode(os.wait()[1]))"
        self.assertEqual(self.output_of("run", *PYTHON, program), "3\n")


class Environment(CommandTest):
    def test_only_the_loader_is_told_anything_by_default(self):
        self.assertEqual(
            self.environment_after("run"),
            {"PATH": os.defpath, "LD_PRELOAD": PRELOAD, "ASAN_OPTIONS": "verify_asan_link_order=0"},
        )

    def test_options_become_variables(self):
        options = ["--report", "[a b,%p]", "--max-recoveries=0", "--exit-if-stuck", "--allow-reset=no"]
        variables = self.environment_after("run", *options, "--drill", "2", "--drill", "5")
        self.assertEqual(
            {name: value for name, value in variables.items() if name.startswith("UNSTICK_")},
            {
                "UNSTICK_REPORT": f"{self.directory}/[a b,%p]",
                "UNSTICK_MAX_RECOVERIES": "0",
                "UNSTICK_EXIT_IF_STUCK": "true",
                "UNSTICK_ALLOW_RESET": "no",
                "UNSTICK_DRILL": "5",
            },
        )

    def test_values_reach_their_variables_as_typed(self):
        for typed, variable, value in [
            ("--deadline 2s", "UNSTICK_DEADLINE", "2s"),
            ("--deadline=1m30s --", "UNSTICK_DEADLINE", "1m30s"),
            ("--memory-limit 1.5GiB --", "UNSTICK_MEMORY_LIMIT", "1.5GiB"),
            ("--memory-limit 2000000000", "UNSTICK_MEMORY_LIMIT", "2000000000"),
            ("--trace", "UNSTICK_TRACE", "true"),
            ("--trace=off", "UNSTICK_TRACE", "off"),
            ("--trace=0 --", "UNSTICK_TRACE", "0"),
            ("--trace --trace=false", "UNSTICK_TRACE", "false"),
        ]:
            with self.subTest(typed):
                self.assertEqual(self.environment_after("run", *typed.split())[variable], value)

    def test_a_unit_needs_no_quotes(self):
        for typed, variable, value in [
            ("--deadline 500 ms --", "UNSTICK_DEADLINE", "500 ms"),
            ("--deadline 500 ms", "UNSTICK_DEADLINE", "500 ms"),
            ("--deadline=500 ms --trace --", "UNSTICK_DEADLINE", "500 ms"),
            ("--deadline 1m 30s --", "UNSTICK_DEADLINE", "1m 30s"),
            ("--memory-limit 1.5 GiB --", "UNSTICK_MEMORY_LIMIT", "1.5 GiB"),
            ("--memory-limit 2000000 KiB --", "UNSTICK_MEMORY_LIMIT", "2000000 KiB"),
        ]:
            with self.subTest(typed):
                self.assertEqual(self.environment_after("run", *typed.split())[variable], value)

    def test_a_command_is_not_taken_for_a_unit(self):
        (self.directory / "k").symlink_to(shutil.which("echo"))
        for typed, printed in [
            ("--memory-limit 2000000 k ran", "ran\n"),
            ("--deadline 2s k -- ran", "-- ran\n"),
            ("--report events k -- ran", "-- ran\n"),
        ]:
            self.assertEqual(self.output_of("run", *typed.split(), env={"PATH": "."}), printed)

    def test_an_option_replaces_its_variable_and_others_are_kept(self):
        before = {"UNSTICK_DRILL": "often", "UNSTICK_REPORT": "events"}
        variables = self.environment_after("run", "--drill", "3", env=before)
        self.assertEqual(variables["UNSTICK_DRILL"], "3")
        self.assertEqual(variables["UNSTICK_REPORT"], f"{self.directory}/events")

    def test_what_was_there_is_kept_and_nesting_adds_nothing(self):
        before = {"LD_PRELOAD": "libm.so.6 libdl.so.2", "ASAN_OPTIONS": "detect_leaks=0"}
        once = self.environment_after("run", env=before)
        self.assertEqual(once["LD_PRELOAD"], f"{PRELOAD}:libm.so.6:libdl.so.2")
        self.assertEqual(once["ASAN_OPTIONS"], "verify_asan_link_order=0:detect_leaks=0")
        self.assertEqual(self.environment_after("run", UNSTICK, "run", env=before), once)
