"""`pytest --unstick`, on the simulator."""

import re
from xml.etree import ElementTree

from installation import SIMULATED, TOO_LATE
from staged import StagedTest

CONFTEST = """
import driver, pytest

@pytest.fixture(scope="session")
def gpu():
    return driver.Gpu()

@pytest.fixture(scope="session")
def address(gpu):
    return gpu.store(42)
"""
SUITE = """
import driver, pytest, unittest

def test_first(gpu, address):
    assert gpu.read(address) == 42

def test_never_waits(gpu):
    gpu.fault()

def test_waits(gpu):
    gpu.fault()
    gpu.wait()

def test_expects_it(gpu):
    with pytest.raises(driver.CudaError):
        gpu.fault()
        gpu.wait()

def test_skips_too_late(gpu):
    gpu.fault()
    pytest.skip()

def test_fails_first(gpu):
    gpu.fault()
    assert False

def test_hangs(gpu):
    gpu.hang()

@pytest.mark.unstick(deadline=30)
def test_is_slow(gpu):
    gpu.spin(0.7)

@pytest.fixture
def bad_start(gpu):
    gpu.fault()

@pytest.fixture
def bad_end(gpu):
    yield
    gpu.fault()

def test_starts_badly(bad_start):
    pass

def test_ends_badly(bad_end):
    pass

class TestCase(unittest.TestCase):
    def test_in_a_class(self):
        driver.Gpu().fault()

def test_last(gpu, address):
    assert gpu.read(address) == 42
"""
GUILTY = {"never_waits", "waits", "skips_too_late", "fails_first", "starts_badly", "ends_badly", "in_a_class"}


class Plugin(StagedTest):
    needs = ("pytest", "xdist")

    def pytest(self, suite, *options, status, env=None):
        (self.directory / "conftest.py").write_text(CONFTEST)
        (self.directory / "test_suite.py").write_text(suite)
        command = (
            "-m",
            "pytest",
            "-p",
            "xdist.plugin",
            "-p",
            "pytest_unstick",
            "--junit-xml=out.xml",
            "test_suite.py",
        )
        variables = SIMULATED | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": 1} | (env or {})
        return self.python(*command, *options, env=variables, status=status)

    def failed(self):
        cases = ElementTree.parse(self.directory / "out.xml").iter("testcase")
        bad = [each for each in cases if each.find("failure") is not None or each.find("error") is not None]
        return {each.get("name").removeprefix("test_") for each in bad}

    def test_each_fault_or_hang_fails_its_own_test_and_has_its_report(self):
        for options in ((), ("-n", "2")):
            result = self.pytest(SUITE, "--unstick", "--unstick-deadline=300ms", *options, status=1)
            self.assertEqual(self.failed(), {*GUILTY, "hangs"})
            kernels = re.findall(r"Captured unstick \w+ -+\nunstick: .*\n  kernel +(\w+)", result.stdout)
            self.assertEqual(sorted(kernels), ["give_up"] * len(GUILTY) + ["spin"])

    def test_a_capture_is_attached_to_its_failure(self):
        result = self.pytest(
            "def test_bad(gpu): gpu.fault()", "--unstick", "--unstick-capture=100%", status=1
        )
        path = (
            ElementTree.parse(self.directory / "out.xml")
            .find(".//property[@name='unstick_capture']")
            .get("value")
        )
        self.assertIn(f"captured   {self.directory}/100%/", result.stdout)
        replayed = self.call(self.launcher[0], "replay", path, env=SIMULATED, status=1)
        self.assertRegex(replayed.stdout, r"\Areproduced.*\n  kernel +give_up")

    def test_captures_can_be_turned_off(self):
        result = self.pytest("def test_bad(gpu): gpu.fault()", "--unstick", "--unstick-capture=off", status=1)
        self.assertRegex(result.stdout, "kernel +give_up")
        self.assertNotIn("captured  ", result.stdout)
        self.assertFalse((self.directory / "off").exists())

    def test_a_declined_recovery_stops_the_run(self):
        suite = "def test_bad(gpu): gpu.fault()\n" + "".join(
            f"def test_{n}(gpu): gpu.wait()\n" for n in range(9)
        )
        for options, status in (((), 1), (("-n", "1"), 2)):
            result = self.pytest(
                suite, "--unstick", *options, status=status, env={"UNSTICK_MAX_RECOVERIES": 0}
            )
            self.assertEqual(self.failed(), {"bad"})
            self.assertIn("test_bad has left the GPU unusable", result.stdout)

    def test_a_fault_at_import_is_its_modules(self):
        result = self.pytest(
            "import driver; driver.Gpu().fault()\ndef test_any(): pass", "--unstick", status=2
        )
        self.assertRegex(result.stdout, "ERROR collecting test_suite.py _+\nunstick: .* in give_up")

    def test_without_the_option_nothing_is_loaded(self):
        self.pytest("def test_maps(): assert 'libunstick' not in open('/proc/self/maps').read()", status=0)

    def test_mistakes_are_named(self):
        for options, text in (
            (("--unstick", "--unstick-deadline=soon"), "soon"),
            (("--unstick-deadline=2s",), "needs --unstick"),
            (("--unstick", "-p", "driver"), TOO_LATE),
        ):
            self.assertIn(text, self.pytest("", *options, status=4).stderr)
        marked = "import pytest\n@pytest.mark.unstick(2)\ndef test_any(): pass"
        self.assertIn("(deadline=SECONDS)", self.pytest(marked, "--unstick", status=1).stdout)
