"""Drivers that are not where, or what, they usually are."""

from harness import BUILD, HAS_DRIVER, PYTHON, CommandTest

BUILT = BUILD / "tests/cli"
NAME = "Simulated GPU 0\n"

ASKS_FORWARDER = """
import ctypes
cuda, name = ctypes.CDLL("libcuda.so.1"), ctypes.create_string_buffer(64)
assert cuda.cuInit(0) == 0 and cuda.cuDeviceGetName(name, 64, 0) == 0
cuda.unstick_error_message.restype = ctypes.c_char_p
print(name.value.decode(), cuda.unstick_health(None), cuda.unstick_error_message().decode(), sep="\\n")
"""


class RunPaths(CommandTest):
    def output_of_library(self, kind):
        return self.output_of(
            "run", *PYTHON, f"import ctypes; ctypes.CDLL('{BUILT}/libcli_{kind}.so').main()"
        )

    def test_the_programs(self):
        self.assertEqual(self.output_of("run", BUILT / "cli_runpath_program"), NAME)

    def test_those_of_a_library_that_links_to_the_driver(self):
        for kind in ["runpath", "rpath"]:
            self.assertEqual(self.output_of_library(kind), NAME)

    def test_that_of_a_library_that_opens_it_is_the_last_resort(self):
        if not HAS_DRIVER:
            self.assertEqual(self.output_of_library("opening"), NAME)


class Forwarding(CommandTest):
    def test_calls_pass_and_the_process_is_said_to_be_unprotected(self):
        result = self.unstick(
            "run", *PYTHON, ASKS_FORWARDER, env={"LD_LIBRARY_PATH": str(BUILT / "forwarding")}
        )
        self.assertEqual(result.returncode, 0, result.stderr)
        name, health, why = result.stdout.decode().splitlines()
        self.assertEqual((name, health), (NAME.strip(), "3"))
        self.assertRegex(why, r"not protected.*forwards to .*/sim/libcuda\.so\.1")
        self.assertEqual(result.stderr.decode(), f"unstick: {why}\n")
