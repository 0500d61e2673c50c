"""`unstick limits`, on the simulator."""

import json
import subprocess

from harness import SIMULATOR, UNSTICK, CommandTest, simulated


class Limits(CommandTest):
    def limits(self, env):
        return json.loads(self.output_of("limits", "--json", env=env))

    def test_json_is_version_1(self):
        devices = [
            {
                "device": ordinal,
                "name": f"Simulated GPU {ordinal}",
                "compute_capability": "9.0",
                "multiprocessors": 132,
                "threads_per_block": 1024,
                "block": [1024, 1024, 64],
                "grid": [2**31 - 1, 65535, 65535],
                "registers_per_block": 65536,
                "shared_bytes": 48 << 10,
                "shared_bytes_opt_in": 227 << 10,
                "constant_bytes": 64 << 10,
                "total_bytes": 1 << 30,
                "free_bytes": 1 << 30,
                "watchdog": False,
                "watchdog_usual_ms": None,
            }
            for ordinal in [0, 1]
        ]
        self.assertEqual(
            self.limits(simulated()), {"version": 1, "driver": None, "cuda": "13.0", "devices": devices}
        )

    def test_text(self):
        driver, *devices = self.output_of("limits", env=simulated()).split("\n\n")
        self.assertEqual(driver, "Driver for CUDA 13.0")
        self.assertEqual(len(devices), 2)
        self.assertEqual(
            devices[1].splitlines(),
            [
                "GPU 1: Simulated GPU 1, compute capability 9.0",
                "  multiprocessors          132",
                "  threads per block        1024",
                "  block dimensions         1024 x 1024 x 64",
                "  grid dimensions          2147483647 x 65535 x 65535",
                "  registers per block      65536",
                "  shared memory per block  49152 bytes (48 KiB)",
                "    if a kernel opts in    232448 bytes (227 KiB)",
                "  constant memory          65536 bytes (64 KiB)",
                "  total memory             1024 MiB",
                "  free memory              1024 MiB",
                "  watchdog                 none: a hung kernel runs for ever, unless --deadline ends it",
            ],
        )

    def test_a_watchdog_comes_with_its_duration_and_its_switch(self):
        device = self.limits(simulated() | {"SIM_WATCHDOG": "1"})["devices"][0]
        self.assertEqual((device["watchdog"], device["watchdog_usual_ms"]), (True, 7000))
        text = self.output_of("limits", env=simulated() | {"SIM_WATCHDOG": "1"})
        self.assertRegex(text, r'watchdog +on: .* 7 s\n.*Option "Interactive" "off"')

    def test_a_device_that_refuses_a_context_lacks_only_its_free_memory(self):
        expected = self.limits(simulated())
        expected["devices"][0]["free_bytes"] = None
        self.assertEqual(self.limits(simulated("first_is_busy")), expected)
        self.assertRegex(self.output_of("limits", env=simulated("first_is_busy")), "free memory +unknown")

    def install_driver(self, contents):
        (self.directory / "libcuda.so.580.65.06").write_bytes(contents)
        (self.directory / "libcuda.so.1").symlink_to("libcuda.so.580.65.06")
        return {"LD_LIBRARY_PATH": str(self.directory)}

    def test_the_release_is_read_from_the_installed_name(self):
        env = self.install_driver(SIMULATOR.read_bytes())
        self.assertEqual(self.limits(env)["driver"], "580.65.06")
        self.assertIn("Driver 580.65.06 for CUDA 13.0\n", self.output_of("limits", env=env))

    def test_a_name_stays_text(self):
        odd = b'"{0}\\\n\x1b[2J\xff'.ljust(len("Simulated GPU"))
        env = self.install_driver(SIMULATOR.read_bytes().replace(b"Simulated GPU", odd))
        self.assertEqual(self.limits(env)["devices"][0]["name"], '"{0}\\\n\x1b[2J\ufffd   0')
        self.assertIn(r'GPU 0: "{0}\\x0a\x1b[2J', self.output_of("limits", env=env))

    def test_output_that_is_lost_is_a_failure(self):
        with open("/dev/full", "w") as full:
            result = subprocess.run([UNSTICK, "limits"], env=simulated(), stdout=full, stderr=subprocess.PIPE)
        self.assertEqual(result.returncode, 1)
        self.assertIn(b"can't write", result.stderr)


class NoGpu(CommandTest):
    def test_both_commands_say_why_in_one_line(self):
        for env, reason in [
            (simulated("no_device"), "finds no device\n"),
            (simulated("no_device") | {"CUDA_VISIBLE_DEVICES": ""}, "with CUDA_VISIBLE_DEVICES=''"),
            (simulated("stub"), "the toolkit's stub"),
            (simulated("mismatch"), "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH"),
        ]:
            for command in [["limits"], ["limits", "--json"], ["doctor"]]:
                with self.subTest(command=command, reason=reason):
                    self.assert_one_line(self.unstick(*command, env=env), 1, "no GPU: ", reason)

    def test_a_driver_that_can_not_be_loaded(self):
        (self.directory / "libcuda.so.1").write_text("cut short")
        result = self.unstick("limits", env={"LD_LIBRARY_PATH": str(self.directory)})
        self.assert_one_line(result, 1, "no GPU: ", f"{self.directory}/libcuda.so.1")
