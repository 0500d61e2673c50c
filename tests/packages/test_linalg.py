"""unstick::linalg, the optional part of an installation."""

from consumers import PLUGIN, SOURCES, Building
from installation import ROOT, VERSION, InstallationTest


class Prefix(Building, InstallationTest):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.prefix = cls.install()

    def assert_protected(self, host):
        self.assertIn("libunstick-linalg.so.1", self.dynamic(host, "NEEDED"))
        self.assert_recovers(host, PLUGIN)

    def test_find_package(self):
        programs = self.build_consumer("linalg", f"-DHOST={SOURCES}/host.c", *self.cmake_options())
        self.assert_falls_back(programs / "fallback")
        self.assert_protected(programs / "host")

    def test_pkg_config(self):
        self.assertEqual(self.pkg_config("--modversion", package="unstick-linalg"), [VERSION])
        program, headers = self.build_with_linalg()
        self.assertIn("unstick/linalg.hpp", headers)
        self.assertNotRegex(headers, r"/(cuda|cublas|cusolver|cblas|lapack)\w*\.h")
        self.assert_falls_back(program)
        flags = self.pkg_config("--libs", package="unstick-linalg")
        self.assert_protected(self.compile("host", "-Wl,--no-as-needed", *flags))

    def test_pkg_config_with_nvcc(self):
        program = self.compile_with_nvcc(ROOT / "tests/packages/linalg/fallback.cpp", "-lunstick-linalg")
        self.assertEqual(self.dynamic(program, "NEEDED")[0], "libunstick.so.1")
        self.assert_falls_back(program)


class SwitchedOff(InstallationTest):
    def test_the_rest_configures_and_has_no_use_for_its_libraries(self):
        self.call("cmake", "-S", ROOT, "-B", "off", "-G", "Ninja", "-DUNSTICK_LINALG=OFF")
        build = self.directory / "off"
        self.assertNotRegex((build / "build.ninja").read_text(), "lapacke|openblas|libunstick-linalg")
        self.call("cmake", "--install", build, "--prefix", "prefix", "--component", "linalg")
        self.assertFalse((self.directory / "prefix").exists())
