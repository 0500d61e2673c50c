"""The module on the simulator, in each kind of process."""

import re
import shutil

from installation import ROOT, SIMULATED, TOO_LATE, is_excerpt, snippets
from staged import HERE, StagedTest

TRY_A_DEADLINE = """
try:
    with unstick.deadline(0.05):
        {}
except unstick.Error as error:
    print(type(error).__name__, error.event and error.event.recovered, unstick.health().state, error)
"""

LAUNCH_THROUGH_A_PACKAGE = """import sys
sys.path.insert(0, sys.argv[1])
import driver

def step(gpu):
    gpu.spin(0)
    gpu.fault()
    driver.cuda.cuCtxSynchronize()

step(driver.Gpu())
"""

# Each round's code is freed before the next is made, and differs from it in one thing.
REUSE_THE_ADDRESS_OF_CODE = """import sys
sys.path.insert(0, sys.argv[1])
import driver

gpu = driver.Gpu()
near, far = (compile("pass" + "\\n" * gap + "gpu.fault()", "a.py", "exec") for gap in (1, 4))

def run(code):
    exec(code)
    driver.cuda.cuCtxSynchronize()

for changed in (
    lambda: near.replace(co_linetable=far.co_linetable),
    lambda: near.replace(co_firstlineno=11),
    lambda: near.replace(co_filename="b.py"),
    lambda: near.replace(co_name="f"),
):
    # Its neighbours keep the allocator from giving the page to objects of another size.
    before, first, after = (near.replace() for _ in range(3))
    run(first)
    address, candidates = id(first), []
    del first
    for _ in range(10_000):
        candidates.append(changed())
    run(next(each for each in candidates if id(each) == address))
"""


class Module(StagedTest):
    def outcome(self, start, block, launcher=(), **env):
        return self.python("-c", start + TRY_A_DEADLINE.format(block), launcher=launcher, env=SIMULATED | env)

    def test_under_the_launcher(self):
        self.python(HERE / "in_process.py", launcher=self.launcher, env=SIMULATED)

    def test_at_first(self):
        script = "import unstick; print(unstick.last_event(), unstick.health())"
        result = self.python("-c", script, env=SIMULATED)
        self.assertEqual(
            result.stdout, "None Health(state='ready', recoveries=0, reason=None, would_decline=None)\n"
        )
        self.assertEqual(result.stderr, "")

    def test_a_deadline_begun_before_cuda(self):
        result = self.outcome("import unstick, driver", "driver.Gpu().hang()")
        self.assertRegex(result.stdout, "^Timeout True ready")

    def test_the_driver_came_first(self):
        result = self.outcome("import driver, unstick; print(unstick.health().reason)", "print('ran')")
        self.assertRegex(result.stdout, f"^.*{TOO_LATE}.*\nUnprotected None unprotected .*{TOO_LATE}.*\n$")
        self.assertEqual(result.stderr.count(TOO_LATE), 1)

    def test_under_the_launcher_the_order_does_not_matter(self):
        result = self.outcome("import driver, unstick", "driver.Gpu().hang()", self.launcher)
        self.assertRegex(result.stdout, "^Timeout True ready")

    def test_a_fault_that_is_not_recovered(self):
        start = "import unstick, driver; gpu = driver.Gpu()"
        result = self.outcome(start, "gpu.fault(); gpu.wait()", UNSTICK_MAX_RECOVERIES=0)
        self.assertRegex(result.stdout, "^Fault False stuck .*not recovered")

    def test_a_server_may_fork_after_asking_for_its_health(self):
        start = "import unstick, driver, os, sys; unstick.health(); os.fork() and sys.exit(os.wait()[1])"
        self.assertRegex(self.outcome(start, "driver.Gpu().hang()").stdout, "^Timeout True ready")

    def traced(self, source):
        packages = self.directory / "site-packages"
        packages.mkdir(exist_ok=True)
        shutil.copy(HERE / "driver.py", packages)
        script = self.directory / "größe.py"
        script.write_text(source)
        return self.python(script, packages, launcher=self.launcher, env=SIMULATED | {"UNSTICK_TRACE": 1})

    def test_tracing_gives_the_users_own_line(self):
        result = self.traced(LAUNCH_THROUGH_A_PACKAGE)
        self.assertIn(f"  launched   step at {self.directory}/größe.py:7\n", result.stderr)

    def test_a_line_is_not_that_of_earlier_code_at_the_same_address(self):
        result = self.traced(REUSE_THE_ADDRESS_OF_CODE)
        lines = re.findall(r"launched   (.*)", result.stderr)
        self.assertEqual(set(lines[::2]), {"<module> at a.py:2"})
        self.assertEqual(
            lines[1::2], ["<module> at a.py:5", "<module> at a.py:12", "<module> at b.py:2", "f at a.py:2"]
        )

    def test_a_bad_variable(self):
        result = self.outcome("import unstick", "print('ran')", UNSTICK_DEADLINE="soon")
        self.assertRegex(result.stdout, "^Unprotected None unprotected .*UNSTICK_DEADLINE")

    def test_a_forked_child(self):
        start = "import unstick, driver, os, sys; driver.Gpu(); os.fork() and sys.exit(os.wait()[1])"
        self.assertRegex(self.outcome(start, "print('ran')").stdout, "^Unprotected None unprotected .*forked")


class Docs(StagedTest):
    def test_each_snippet_is_from_the_example_or_prints_what_it_says(self):
        examples = list(ROOT.glob("examples/*.py"))
        excerpts = snippets("python.md", "python") + snippets("jobs.md", "python")
        self.assertTrue(excerpts)
        for snippet in excerpts:
            self.assertTrue(any(is_excerpt(snippet, each) for each in examples), snippet)

        script = "import doctest, sys; print(doctest.testfile(sys.argv[1], False, globs=vars()))"
        start = "import unstick, driver; gpu = driver.Gpu(); launch_a_bad_kernel = gpu.fault; "
        session = self.directory / "session.txt"
        session.write_text("\n".join(snippets("python.md", "pycon")))
        result = self.python("-c", start + script, session, env=SIMULATED)
        self.assertRegex(result.stdout, r"^TestResults\(failed=0, attempted=[1-9]")
