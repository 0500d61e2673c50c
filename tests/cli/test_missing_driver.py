import unittest

from harness import HAS_DRIVER, LOAD, PYTHON, CommandTest


@unittest.skipIf(HAS_DRIVER, "a CUDA driver is installed")
class MissingDriver(CommandTest):
    def test_nothing_is_said_before_the_first_call(self):
        self.assertEqual(self.output_of("run", *PYTHON, LOAD), "")

    def test_calls_fail_and_one_line_says_why(self):
        program = f"{LOAD}; raise SystemExit(3 if cuda.cuInit(0) and cuda.cuInit(0) else 0)"
        self.assert_one_line(self.unstick("run", *PYTHON, program), 3, "driver")

    def test_limits_and_doctor_say_so_in_one_line(self):
        for command in [["limits"], ["limits", "--json"], ["doctor"]]:
            self.assert_one_line(self.unstick(*command), 1, "no GPU: the NVIDIA driver is missing")
