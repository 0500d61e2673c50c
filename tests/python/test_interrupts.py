"""Ctrl-C in a script under the launcher, on the simulator."""

import time

from installation import SIMULATED
from staged import StagedTest

SCRIPT = """
import driver, os, signal, threading
gpu = driver.Gpu()
signal.signal(signal.SIGINT, {handler})
address = gpu.store(42)
for seconds in {presses}:
    threading.Timer(seconds, os.kill, (os.getpid(), signal.SIGINT)).start()
try:
    try:
        gpu.spin({seconds})
        gpu.wait()
        print("finished")
    except driver.CudaError as error:
        print("error", error)
except KeyboardInterrupt:
    print("interrupted")
print(gpu.read(address))
"""
DEFAULT, OWN = "signal.default_int_handler", "lambda *_: None"


class Interrupts(StagedTest):
    def outcome(self, handler, presses, seconds):
        script = SCRIPT.format(handler=handler, presses=presses, seconds=seconds)
        began = time.monotonic()
        result = self.python("-c", script, launcher=self.launcher, env=SIMULATED)
        self.assertLess(time.monotonic() - began, 9)
        return result.stdout.splitlines(), result.stderr

    def test_it_ends_a_spinning_kernel(self):
        lines, errors = self.outcome(DEFAULT, [0.8], 10)
        self.assertEqual(lines, ["interrupted", "42"])
        self.assertIn(
            "unstick: work ended by an interrupt on GPU 0 (CUDA_ERROR_LAUNCH_TIMEOUT)\n  kernel     spin",
            errors,
        )

    def test_work_that_ends_soon_is_spared(self):
        self.assertEqual(self.outcome(DEFAULT, [0.6], 1), (["interrupted", "42"], ""))

    def test_a_program_with_its_own_handler_takes_two(self):
        self.assertEqual(self.outcome(OWN, [0.6], 3.2), (["finished", "42"], ""))
        self.assertEqual(self.outcome(OWN, [0.8, 1], 10)[0], ["error 702", "42"])
