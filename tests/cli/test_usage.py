"""What unstick says when it starts no command."""

import os
import re

from harness import CommandTest


class Usage(CommandTest):
    def test_version(self):
        self.assertEqual(self.output_of("--version"), f"unstick {os.environ['VERSION']}\n")

    def test_help(self):
        subcommands = re.findall(r"^  ([a-z-]+)  ", self.output_of("--help"), re.MULTILINE)
        self.assertEqual(
            [name for name in subcommands if name[0] != "-"], ["run", "replay", "limits", "doctor"]
        )
        self.assertIn("--json", self.output_of("limits", "--help"))
        self.assertIn("MPS", self.output_of("doctor", "--help"))
        text = self.output_of("run", "--help")
        for part in ["[--] COMMAND", "--report FILE", "UNSTICK_REPORT", "--allow-reset", "--drill N"]:
            self.assertIn(part, text)

    def test_mistakes_get_one_line_and_nothing_runs(self):
        command = ["--", "echo", "ran"]
        for arguments, word in [
            ([], "unstick run"),
            (["./app"], "unknown subcommand './app'"),
            (["--drill", "3", "run", *command], "--drill"),
            (["run"], "no command"),
            (["run", "--drill", "3", "--"], "no command"),
            (["run", "--deadline", "./app"], "'./app' is taken as the value of --deadline"),
            (["run", "--dril", "3", *command], "unknown option '--dril'"),
            (["run", "-5", *command], "unknown option '-5'"),
            (["run", "-", *command], "unknown option '-'"),
            (["run", "--drill"], "--drill needs a value"),
            (["run", "--report", *command], "--report needs a value"),
            (["run", "--report", "--allow-reset", *command], "--report needs a value"),
            (["run", "--report=", "--allow-reset", *command], "--report needs a value"),
            (["run", "--report", "", *command], "--report needs a file name"),
            (["run", "--drill", "0", *command], "--drill needs a whole number from 1"),
            (["run", "--drill", "two\nlines", *command], r"'two\x0alines'"),
            (["run", "--max-recoveries", "-1", *command], "not '-1'"),
            (["run", "--allow-reset=perhaps", *command], "--allow-reset"),
            (["run", "--report", "missing/events", *command], "missing/events': No such file"),
            (["run", "--report", ".", *command], "Is a directory"),
            (["run", "--deadline", *command], "--deadline needs a value: DURATION"),
            (["run", "--deadline", "2", *command], "--deadline needs a duration with its unit"),
            (["run", "--deadline", "2", "echo", "ran"], "not '2'"),
            (["run", "--deadline", "-2s", *command], "not '-2s'"),
            (["run", "--deadline", "0", "s", *command], "not '0 s'"),
            (["run", "--deadline", "2", "days", *command], "not '2 days'"),
            (["run", "--deadline", "500", "ms"], "no command"),
            (["run", "--memory-limit", "512", *command], "--memory-limit needs a size"),
            (["run", "--memory-limit=50%", *command], "not '50%'"),
            (["run", "--memory-limit", "1,5", "GiB", *command], "not '1,5 GiB'"),
            (["run", "--trace=perhaps", *command], "--trace"),
            (["limits", "--jsn"], "unknown option '--jsn'; see 'unstick limits --help'"),
            (["limits", "--json=perhaps"], "--json"),
            (["limits", "0"], "unexpected argument '0'"),
            (["limits", "doctor"], "unexpected argument 'doctor'"),
            (["doctor", "--json"], "unknown option '--json'; see 'unstick doctor --help'"),
            (["doctor", *command], "see 'unstick doctor --help'"),
            (["doctor-trial", "fault"], "device"),
            (["doctor-trial", "fire", "0"], "unknown trial 'fire'"),
        ]:
            with self.subTest(arguments):
                self.assert_one_line(self.unstick(*arguments), 2, word)

    def test_a_bad_variable_is_refused(self):
        for variable, value in [
            ("UNSTICK_DRILL", "often"),
            ("UNSTICK_DEADLINE", "soon"),
            ("UNSTICK_TRACE", "maybe"),
            ("UNSTICK_MEMORY_LIMIT", "half"),
            ("UNSTICK_REPORT", "missing/events"),
        ]:
            self.assert_one_line(self.unstick("run", "echo", "ran", env={variable: value}), 2, value)

    def test_a_missing_command_is_127(self):
        for name in ["no-such-command", "./missing", "", "--drill"]:
            self.assert_one_line(self.unstick("run", "--", name), 127, f"'{name}': command not found")

    def test_a_command_that_can_not_be_executed_is_126(self):
        (self.directory / "data").touch()
        script = self.directory / "script"
        script.write_text(f"#!{self.directory}/missing\n")
        script.chmod(0o755)
        self.assert_one_line(self.unstick("run", "./data"), 126, "Permission denied")
        self.assert_one_line(self.unstick("run", "./"), 126, "Permission denied")
        self.assert_one_line(self.unstick("run", "./script"), 126, "interpreter")
