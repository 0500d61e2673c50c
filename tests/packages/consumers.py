"""What every installation with headers must do."""

import shlex
import shutil
from pathlib import Path

from installation import BUILD, ROOT, SIMULATED, TOO_LATE, VERSION

PLUGIN = BUILD / "tests/packages/libdemo_plugin.so"
SOURCES = ROOT / "tests/packages/c"


class Building:
    """For an InstallationTest with a `prefix`. One that `is_standard` must be found with no help."""

    is_standard = False

    def cmake_options(self):
        return [] if self.is_standard else [f"-DCMAKE_PREFIX_PATH={self.prefix}"]

    def pkg_config(self, *options, package="unstick"):
        env = {} if self.is_standard else {"PKG_CONFIG_PATH": self.prefix / "lib/pkgconfig"}
        return shlex.split(self.call("pkg-config", *options, package, env=env).stdout)

    def compile(self, name, *flags):
        toolkit = Path(shutil.which("nvcc")).parent.parent
        paths = [f"-isystem{toolkit}/include", f"-L{toolkit}/lib64/stubs"]
        source = shutil.copy(SOURCES / f"{name}.c", self.directory)
        self.call("cc", "-std=c99", "-Wall", "-Werror", "-Wl,--as-needed", source, "-o", name, *paths, *flags)
        return self.directory / name

    def compile_with_nvcc(self, source, *libraries):
        flags = [*self.pkg_config("--cflags"), *libraries, *self.pkg_config("--variable=nvcc_libs")]
        self.call("nvcc", source, "-o", source.stem, *flags)
        return self.directory / source.stem

    def find(self, request, status):
        (self.directory / "CMakeLists.txt").write_text(
            f"cmake_minimum_required(VERSION 3.25)\nproject(finder NONE)\nfind_package(unstick {request})\n"
        )
        return self.call(
            "cmake", "-B", "finder", "-G", "Ninja", "--fresh", *self.cmake_options(), status=status
        )

    def build_with_linalg(self):
        """Returns the program in linalg/, and the headers that it has read."""
        flags = self.pkg_config("--cflags", "--libs", package="unstick-linalg")
        source = ROOT / "tests/packages/linalg/fallback.cpp"
        self.call("c++", "-std=c++17", "-Wall", "-Wextra", "-Werror", "-MD", source, "-o", "fallback", *flags)
        return self.directory / "fallback", (self.directory / "fallback.d").read_text()

    def assert_falls_back(self, program):
        lines = self.call(program, env={"CUDA_VISIBLE_DEVICES": ""}).stdout.splitlines()
        self.assertEqual(
            lines,
            [
                "gemm by default: an error",
                "svd by default: an error",
                "gemm on the CPU: 45.00 62.00 101.00 132.00",
                "svd on the CPU: 18.00 6.00, which give back 8.80 4.00 6.80 8.40 12.00 2.40",
            ],
        )


class Consumers(Building):
    def assert_ready(self, program, **env):
        result = self.call(program, env=SIMULATED | env)
        self.assertEqual((result.stdout, result.stderr), ("protected\n", ""))

    def assert_says_it_came_second(self, program, **env):
        result = self.call(program, env=SIMULATED | env, status=1)
        self.assertIn(TOO_LATE, result.stdout)
        self.assertEqual(result.stderr.count(TOO_LATE), 1)

    def test_the_command(self):
        self.assert_does_the_main_job(self.prefix / "bin/unstick")

    def test_the_core_needs_the_c_and_cpp_libraries_only(self):
        for file in ("bin/unstick", "lib/libunstick.so.1"):
            needed = {name.split(".so")[0] for name in self.dynamic(self.prefix / file, "NEEDED")}
            self.assertIn("libc", needed)
            system = {"libc", "libm", "libstdc++", "libgcc_s", "ld-linux-x86-64"}
            self.assertLessEqual(needed, system | {"libunstick-shim", "libunstick-alias"})

    def test_find_package_in_c(self):
        programs = self.build_consumer("c", *self.cmake_options())
        self.assert_recovers(programs / "host", PLUGIN)
        self.assert_ready(programs / "after_target")
        self.assert_ready(programs / "after_flag")
        self.assert_says_it_came_second(programs / "after_target", LD_PRELOAD=BUILD / "sim/libcuda.so.1")

    def test_pkg_config(self):
        self.assertEqual(self.pkg_config("--modversion"), [VERSION])
        flags = self.pkg_config("--cflags", "--libs")
        self.assertIn(
            "The buffer is lost.", self.call(self.compile("host"), PLUGIN, env=SIMULATED, status=1).stdout
        )
        self.assert_recovers(self.compile("host", *flags), PLUGIN)
        self.assert_ready(self.compile("health", *flags, "-lcuda"))
        self.assert_says_it_came_second(self.compile("health", "-lcuda", *flags))

    def test_pkg_config_with_nvcc(self):
        self.assert_recovers(self.compile_with_nvcc(SOURCES / "host.c"), PLUGIN)
        self.assert_ready(self.compile_with_nvcc(SOURCES / "health.c", "-lcuda"))
